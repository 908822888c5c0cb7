# The registries that this host's cargo is set to use.
registry: cargo
