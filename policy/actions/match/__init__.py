"""Matches steps against rules.

Start at `ActionMatch`, the keys with which a rule describes steps. `ActionIndex` finds the rules for a step.
"""

from policy.actions.match.index import ActionIndex
from policy.actions.match.keys import ActionMatch

__all__ = ["ActionIndex", "ActionMatch"]
