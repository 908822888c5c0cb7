# What the npm preset reaches, for installing only: nothing can be published there.
registry: npm
methods: [GET, HEAD]
# An audit posts the list of packages.
env: {npm_config_audit: "false"}
