"""Follows code in any language that a call would run.

Start at `run_code`. `python` and `javascript` walk syntax trees, and `fallback` scans other languages with
patterns. Each passes function calls to `library.Library`, which looks up their `effects`.
"""

import re
from typing import TYPE_CHECKING

from policy.actions import unknowns
from policy.actions.step import Step

if TYPE_CHECKING:
    from policy.actions.shell.interpreter import Shell

LANGUAGES = ("shell", "powershell", "batch", "python", "javascript", "perl", "ruby", "php", "other")
_BY_EXTENSION = {
    **dict.fromkeys(("js", "mjs", "cjs", "ts", "mts"), "javascript"),
    "py": "python",
    "ps1": "powershell",
    "bat": "batch",
    "cmd": "batch",
    "pl": "perl",
    "rb": "ruby",
}
_BY_INTERPRETER = {"python": "python", "node": "javascript", "deno": "javascript", "bun": "javascript"}
_BY_INTERPRETER |= {"pwsh": "powershell", "perl": "perl", "ruby": "ruby", "php": "php", "uv": "python"}
_shebang = re.compile(rf"#![^\n]{{0,99}}?\b({'|'.join(_BY_INTERPRETER)})").match


def run_code(shell: "Shell", step: Step, language: str, code: str, stdin: str = "") -> str:
    """Adds the steps of code that `step` runs, and returns what the code prints."""
    if unknowns.START in code:
        code = shell.trace.fill_in(code)
        _note_origin(step, code)
        if unknowns.are_all(code):
            step.drop_trait("wrapper")  # No further step says what it runs.
            return unknowns.OUTPUT
        code = code.removeprefix(unknowns.DECODED)
    if not code:
        return ""
    with shell.trace.budget:
        if language == "shell":
            return shell.run_text(code, stdin)
        if language == "powershell":
            return shell.run_powershell(code, stdin)
        if language == "batch":
            return shell.run_batch(code, stdin)
        from policy.actions.code import scripts  # Most calls hold no such code.

        return scripts.run(shell, step, language, code, stdin)


def run_file(shell: "Shell", step: Step, language: str, path: str, code: str) -> str:
    """With no language given, it is told from the first line or the extension."""
    if path in shell.trace.running:
        return ""
    if not language:
        interpreter = _shebang(code)
        language = _BY_INTERPRETER[interpreter[1]] if interpreter else ""
    shell.variables["0"] = shell.variables["BASH_SOURCE"] = path
    shell.trace.running.append(path)
    output = run_code(shell, step, language or _BY_EXTENSION.get(path.rpartition(".")[2], "shell"), code)
    shell.trace.running.pop()
    return output


def _note_origin(step: Step, code: str) -> None:
    """Only code that is wholly from elsewhere counts: a downloaded version number in a command does not."""
    is_unknown = unknowns.are_all(code)
    is_hidden = (unknowns.VARIABLE in code or unknowns.COMPUTED in code) and unknowns.FILE not in code
    if code.lstrip().startswith(unknowns.DECODED) or (is_unknown and unknowns.DECODED in code):
        step.add_trait("runs-decoded")
    elif is_unknown and unknowns.DOWNLOADED in code:
        step.add_trait("runs-download")
    elif (is_unknown and is_hidden) or unknowns.UNJUDGED_ORIGIN in code:
        step.add_trait("runs-hidden")
