"""Task runners. A Makefile or package.json that the conversation wrote is followed like a script."""

import re

from policy.actions import unknowns
from policy.actions.programs import roles, wrappers
from policy.actions.programs.invocation import Invocation
from policy.actions.shell.escapes import unescape

_MAKE_RULE = re.compile(
    r"^([^\s:=#][^\n:=]*+):(?!=)([^\n;]*+);?([^\n]*+(?:\n\t[^\n]*+|\n(?=[\n\t]))*+)", re.M
)
_MAKE_SETTING = re.compile(r"^(\w++)[ \t]*+[:?]?=[ \t]*+([^\n]*+)", re.M)
_MAKE_VARIABLE = re.compile(r"\$[({](\w++)[)}]")


def make(invocation: Invocation) -> str:
    roles.apply(invocation)
    shell = invocation.shell.fork()
    text = shell.trace.script(shell.path(invocation.last("makefile") or "Makefile"))
    if not text or "dry-run" in invocation.step.traits:
        return unknowns.OUTPUT
    shell.trace.budget.spend(len(text) // 16)
    text = _MAKE_VARIABLE.sub(r"${\1}", text.replace("\\\n", " ")).replace("$$", "$")
    shell.variables |= {name: value for name, value in _MAKE_SETTING.findall(text) if "$" not in value}
    rules = {name: rule for rule in _MAKE_RULE.findall(text) for name in rule[0].split()}
    first = [name for name in rules if not name.startswith(".")][:1]
    targets = [word for word in invocation.arguments if not shell.assign(word)] or first
    for target in targets:  # Grows by each target's prerequisites.
        _, prerequisites, recipe = rules.pop(target, ("", "", ""))
        targets += prerequisites.split()
        for line in recipe.splitlines():
            shell.trace.show(shell.fork().run_text(line.lstrip("\t @-+")))
    return unknowns.OUTPUT


def package_script(invocation: Invocation) -> str:
    """Finds scripts by pattern, since an edit may have left only a fragment of the JSON."""
    roles.apply(invocation)
    shell = invocation.shell.fork()
    name = "".join(invocation.rest[:1] or invocation.step.operands[-1:])
    manifest = shell.path("package.json")
    if manifest not in shell.trace.running and (text := shell.trace.script(manifest)):
        shell.trace.running.append(manifest)
        for script in re.findall(
            rf'"(?:pre|post)?{re.escape(name[:99])}"\s*+:\s*+"((?:[^"\\]++|\\.)*+)', text
        ):
            shell.trace.show(shell.fork().run_text(unescape(script)))
        shell.trace.running.pop()
    return wrappers.wrapped(invocation)


HANDLERS = {"make": make, "package-script": package_script}
