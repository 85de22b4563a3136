"""What a program would do with its words. Most of it is data; the few irregular programs have handlers."""

from policy.actions.programs.dispatch import run
from policy.actions.programs.table import is_known

__all__ = ["is_known", "run"]
