"""CEL for policies: `syntax` gives a tree, and `compiler` types it and turns it into a function.

A model's arguments have no declared types, so `values` reads each as the type that it meets. `library` is
the CEL library, which checks the syntax and implements conversions and time.
"""
