"""`callgate demo`: a scripted `model` and a pretend `agent`, or a `trial` of a real provider.

Start at `proxy.cli.demo`, which puts the real proxy between the two ends.
"""
