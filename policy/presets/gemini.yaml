# Google's Gemini API.
to: [generativelanguage.googleapis.com]
