"""Authentication: finds which agent, team and subject a request comes from.

Start at `Authenticator.authenticate`, which turns a request's credential into a `Principal`. `KeyCache`
checks agent keys and suspensions. `oidc` checks tokens against the issuers' keys, which `jwks` fetches.
What a caller may then use at the provider is decided in `proxy.tenancy`.
"""
