"""Finds the commands, code, paths and URLs in a tool call's arguments.

Start at `calls.analyze`. A policy can describe a tool with a `ToolShape`. For any other tool, `recognition`
infers the arguments' roles from their names.
"""

from policy.actions.tools.calls import analyze
from policy.actions.tools.shapes import Tools, ToolShape

__all__ = ["ToolShape", "Tools", "analyze"]
