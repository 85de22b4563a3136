"""The denial loop: one request from an agent, as many rounds with the provider as it takes, one response.

`loop.Exchange` decides what follows each round: release its calls, ask again, or give up. `rounds.Rounds`
reads one round, from the provider's socket through the dialect's `Reply` to the agent's socket.
`services.Services` holds what all exchanges share, and `failures` turns an exception into the agent's error.
`notes.Notes` tells the person at the agent of stopped calls, and `replies` reads their approvals.
`meter` adds up a request's tokens for its budgets, and `usage_asker` has streams report them.

Start with `Exchange.run`, then `Exchange._enforce`.
"""
