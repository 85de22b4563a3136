"""OpenAI Chat Completions, and the many servers that nearly speak it."""
