"""The wire formats of the model APIs, without I/O. Each API is one folder and one line in `registry`.

A `Dialect` declares an API's routes, vendor, error shape and two classes. Its `Request` reads the agent's
history, and its `Reply` turns the provider's events into a neutral `Turn` and writes the agent's response.
What all APIs share is written once: `blocks` holds calls and numbers what is sent, `splicing` puts denied
rounds back into a history, and `framing` cuts a stream into events.

Start with `dialect.py`, then `reply.py`. docs/adding-an-api.md walks through one.
"""
