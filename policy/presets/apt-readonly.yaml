# What the apt preset reaches, for installing only: nothing can be published there.
registry: apt
methods: [GET, HEAD]
