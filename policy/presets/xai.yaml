# xAI's model API.
to: [api.x.ai]
