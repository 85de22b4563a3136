"""What a program would do with its arguments.

Start at `dispatch.run`. A `table.Spec`, read from `data/programs`, gives each word a role such as "reads".
`invocation.Invocation` sorts the arguments and `roles` applies them. Irregular programs have handlers.
"""

from policy.actions.programs.dispatch import run
from policy.actions.programs.table import is_known

__all__ = ["is_known", "run"]
