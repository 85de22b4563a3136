"""The proxy: it passes a model's text on, holds its tool calls, and lets it carry on after a denial.

Five words run through the code:

- An **exchange** is one request from an agent, and its response.
- A **round** is one request to the provider, and its answer. After a denial, an exchange has several.
- A **turn** is what the model said in one round: text, reasoning and calls.
- An **echo** is a turn as the agent sends it back in a later request, without the denied calls.
- The **ledger** stores the model's view of each such turn, to put it in place of the echo.

A request passes `server`, `exchange` and `transport`, which call on `dialects`, `judging` and `ledger`.
Start with `exchange/loop.py`. docs/architecture.md follows one denied call from socket to socket.
"""
