"""Works out what a tool call would do, as `Step`s that rules can match. See docs/actions.md.

Start at `step.Step`, then `tools.calls.analyze`. `tools` finds the commands, code and paths in a call's
arguments. `shell`, `programs` and `code` follow them without running anything, and add steps to a
`trace.Trace`. `match` finds the rules for a step.
"""

from policy.actions.match import ActionIndex, ActionMatch
from policy.actions.step import Step, is_local
from policy.actions.tools import Tools, ToolShape, analyze

__all__ = ["ActionIndex", "ActionMatch", "Step", "ToolShape", "Tools", "analyze", "is_local"]
