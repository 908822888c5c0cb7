# OpenAI's model API.
to: [api.openai.com]
