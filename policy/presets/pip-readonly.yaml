# What the pip preset reaches, for installing only: nothing can be published there.
registry: pip
methods: [GET, HEAD]
