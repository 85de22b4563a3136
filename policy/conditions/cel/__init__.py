"""CEL for policies: `syntax` parses a tree, and `compiler.Compiler` turns it into a typed `terms.Term`.

Start at `compiler`. A model's arguments have no declared types, so `values` converts each to the type of the
other operand. `library` wraps the CEL library, which checks the syntax and implements conversions and time.
"""
