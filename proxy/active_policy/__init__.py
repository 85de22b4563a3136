"""Where the policy in force comes from, and how a change reaches every process.

`source` says whether a file or the store holds the policy, `live` follows it, and `editor` changes it.
An enrolled proxy puts its organisation's above all that: see `proxy.fleet`.
"""
