# The registries that this host's pip is set to use.
registry: pip
