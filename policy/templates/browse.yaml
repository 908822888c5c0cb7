# A headless browser that tests one site, and a dev server that the host may reach.
ttl: 30m
presets: [browser]
egress:
  site: {to: [example.com, "**.example.com"]}
deny: [admin.example.com]
quiet: ["**.analytics.example"]
listen: [3000]
