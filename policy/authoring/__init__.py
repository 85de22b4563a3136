"""Tools for writing a policy. Judging a call uses none of them.

The modules are independent: `draft.Draft` proposes a policy, `lint.warnings` finds likely mistakes,
`examples.run_examples` tests the rules, and `amend.add_exception` allows one stopped call.
"""
