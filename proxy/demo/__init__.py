"""The two ends of `callgate demo`: a scripted `model` and a pretend `agent`.

Start at `proxy.cli.demo`, which puts the real proxy between them.
"""
