"""Text typed into a terminal. It goes to a shell, or to what that is running: a client or an interpreter."""

import re
from typing import TYPE_CHECKING

from policy.actions import sql
from policy.actions.code import run_code

if TYPE_CHECKING:
    from policy.actions.shell.interpreter import Shell

_LINE_KEYS = re.compile(r"[\r\x03\x04\x15]")  # Enter, and the keys that abandon a line.
_has_method_call = re.compile(r"(?:^|; ?)[\w.]{1,99}+\(", re.M).search
_SAMPLE = 2000  # The characters at the start of a text that tell whether it is code.


def type_in(shell: "Shell", keys: str) -> str:
    """Returns what would be printed."""
    text = _LINE_KEYS.sub("\n", keys)
    output = run_code(shell, step := shell.trace.step(), "shell", text)
    if sql.starts_like_sql(text) and ";" in text:
        step.add_sql(text, shell.trace.budget)
    elif text.strip().lower() in ("flushall", "flushdb"):
        shell.run(["redis-cli", text.strip()])
    elif _has_method_call(text[:_SAMPLE]):
        output += run_code(shell, step, "python", text)
    elif not step.traits:
        step.add_trait("wrapper")
    return output
