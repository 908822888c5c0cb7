# Mistral's model API.
to: [api.mistral.ai]
