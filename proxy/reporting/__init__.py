"""What the proxy tells other systems. Each module can be read alone.

`Metrics` counts for Prometheus, `Webhook` posts approval requests to chat, and `summaries` words a log
record for people.
"""
