"""Reads shell text and follows what it would do, without running any of it.

`posix` and `windows` parse text into the nodes of `syntax`. Start at `interpreter.Shell`, which walks them.
"""
