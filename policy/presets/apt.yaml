# The registries that this host's apt is set to use.
registry: apt
