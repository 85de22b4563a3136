"""The CEL expressions of `when:` and `sum:`.

Start at `expression.Condition`, which `cel` compiles. `Prefilter` skips conditions that cannot hold.
"""
