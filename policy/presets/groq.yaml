# Groq's model API.
to: [api.groq.com]
