"""The keys with which a rule describes steps, and the index that finds the rules for a step."""

from policy.actions.match.index import ActionIndex
from policy.actions.match.keys import ActionMatch

__all__ = ["ActionIndex", "ActionMatch"]
