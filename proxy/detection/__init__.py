"""Finds secrets and personal data in text, without I/O.

Start at `scanner.Scanner`, which searches for many `Pattern`s at once and returns `Span`s. `credentials` and
`pii` hold the patterns. `masking` also finds secrets by their position in a command, for the log.
"""
