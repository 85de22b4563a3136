"""Proxies that are steered from elsewhere: `member` is the proxy's end, and `hub` the console's.

A proxy trusts only what is signed (`seal`). It pulls a `Bundle` (`feeds`), keeps the last good one on disk
(`trust`), sends its log (`reports`), and takes `ask` decisions to the console (`desks`).
"""
