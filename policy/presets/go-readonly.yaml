# What the go preset reaches, for installing only: nothing can be published there.
registry: go
methods: [GET, HEAD]
