"""The HTTP server that agents talk to. It accepts, authenticates and routes each request.

`listener` owns the socket. `http_proxy` unwraps CONNECT and TLS, with the parts in `proxy.intercept`, and
gives each request's route to `handler.Server.handle`, which acts on its `RouteKind`:

- A model turn goes to `open_exchanges.OpenExchanges.run`, which starts the denial loop in `proxy.exchange`.
- A stored response is read through `stored_responses`, which leaves out the calls that were withheld.
- A route that cannot deliver a tool call is relayed by `passthrough`, or filtered for a team by `listings`.
- One of those that calls a model, as for embeddings, goes through `model_relay`, which counts its tokens.
  It and each turn are first admitted by `budgets`.
- Any other route is refused. `refusals` counts and logs each `ProxyError`.

`evaluate` and `health` serve the proxy's own endpoints. `workers`, `identity_setup` and `tracing` are set up
once, at start-up.

Start with `Server.handle`, then `Server._proxy`.
"""
