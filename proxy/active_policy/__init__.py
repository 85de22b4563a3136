"""Where the policy in force comes from, and how a change reaches every process.

Start at `PolicyManager.of_caller` in `manager`, which gives each request its policy and mode. `source` says
whether a file or the store holds the text, `compose` compiles the organisation's and the teams' texts into a
`PolicySet`, `Editor` saves changes, and `dry_run` tries a call against them.
On an enrolled proxy, `proxy.fleet` adds a signed bundle on top.
"""
