# DeepSeek's model API.
to: [api.deepseek.com]
