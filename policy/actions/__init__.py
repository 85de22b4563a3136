"""Works out what a tool call would do, as a list of steps that rules can match. See docs/actions.md."""

from policy.actions.match import ActionIndex, ActionMatch
from policy.actions.step import Step, is_local
from policy.actions.tools import Tools, ToolShape, analyze

__all__ = ["ActionIndex", "ActionMatch", "Step", "ToolShape", "Tools", "analyze", "is_local"]
