"""HTTP on both sides of the proxy. Upstream is the provider, and downstream is the agent.

A request passes through these in order:

1. `routes.Router` maps its path to a `Route`. For an unlisted path, `side_routes` inspects the request.
2. `origin_check` refuses web pages, and `request_body.Bodies` reads the body within its limits.
3. `upstream.Upstreams` gives it a `Target`: the provider's URL and the headers to send.
4. `upstream_reader.UpstreamReader` sends each round and reads the response. `read_hook` lets it handle bytes
   in the connection's callback, without waking the request's task.
5. `downstream_writer.DownstreamWriter` writes to the agent, with keepalives while calls are held.

`proxy.exchange.rounds` drives the last two. Start with `Router.find`, then `UpstreamReader`.
"""
