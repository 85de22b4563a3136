"""Tools for writing a policy. Judging a call uses none of them.

`draft.Draft` proposes a policy, `lint.warnings` finds likely mistakes, and `examples.run_examples` tests the
rules. `switches` lists rules and turns them on or off, `amend.add_exception` allows one stopped call, and
`exceptions` lists and removes those. All edit the text through `yaml_edits`. `merge` joins two edits.
"""
