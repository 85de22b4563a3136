"""Compiled rules, limits, labels and profiles, and how they apply to a call's steps.

`layer.Layer` checks and compiles one policy file. Start at `ruleset.RuleSet.review`, which gives a `Finding`
for each rule that matches a step. `limits.Limits` gives the call's charges, and `flow.Labeller` the labels of
what a conversation has read. All three find their entries with `matcher.Matcher`.
"""
