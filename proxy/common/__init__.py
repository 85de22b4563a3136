"""Small helpers that any package may import. They import no other part of the proxy.

`errors.ProxyError` is the one error that reaches an agent, and `caller.Caller` says who sent a request.
`jsontext` reads and writes JSON without loss. `addresses`, `background`, `eventloop` and `hidden_characters`
each stand alone. Start with `errors`.
"""
