# The registries that this host's npm is set to use.
registry: npm
