# Anthropic's model API.
to: [api.anthropic.com]
