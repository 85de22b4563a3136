"""The parts with which callgate is an agent's HTTP proxy. `server/http_proxy.py` puts them together.

`ModelHosts` says which hosts are decrypted, `Authority` and `Certificates` give them certificates, and
`tunnels` and `plain_http` carry all other traffic. `Traffic` keeps count of both kinds.
"""
