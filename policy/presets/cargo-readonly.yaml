# What the cargo preset reaches, for installing only: nothing can be published there.
registry: cargo
methods: [GET, HEAD]
