# OpenRouter, which relays to many model APIs.
to: [openrouter.ai]
