# The registries that this host's go is set to use.
registry: go
