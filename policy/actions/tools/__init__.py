"""From a tool call to its steps."""

from policy.actions.tools.calls import analyze
from policy.actions.tools.shapes import Tools, ToolShape

__all__ = ["ToolShape", "Tools", "analyze"]
