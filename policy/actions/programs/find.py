"""Programs that pick files and hand them to a command: `find`, `fd`, `xargs` and `parallel`."""

import re
import shlex
from collections.abc import Sequence
from itertools import pairwise

from policy.actions import unknowns
from policy.actions.budget import SCANNED_PER_UNIT
from policy.actions.programs import roles
from policy.actions.programs.invocation import Invocation

_RUNNING = frozenset({"-exec", "-execdir", "-ok", "-okdir"})
_NAMING = frozenset({"-name", "-iname"})
_narrows = re.compile(
    r"-(?:i?path|i?wholename|i?regex|[acmB](?:time|min)|[ac]?newer\w*|size|empty|user|group|perm|links|lname"
    r"|nouser|xtype|inum|samefile)"
).fullmatch
_PLACEHOLDER = re.compile(r"\{[./#%\d]{0,3}\}")
_MAX_ITEMS = 64  # Distinct items for which a command is followed one by one; the rest go in together.


def find(invocation: Invocation) -> str:
    """Stands for what is found by a path, such as `src/*.pyc`, or `src/*` if nothing narrows the search."""
    shell, step = invocation.shell, invocation.step
    words = [word for word in step.words[1:] if word not in ("-H", "-L", "-P", "-E", "-x", "-f", "--")]
    count = next((i for i, word in enumerate(words) if word[:1] in ("-", "(", "!")), len(words))
    tests, commands = _split_actions(words[count:])
    names = _names_found(tests)
    starts = words[:count] or ["."]
    shell.trace.budget.spend(len(starts) * len(names) * (1 + len(commands)))
    found = [f"{start.rstrip('/')}/{name}" for start in starts for name in names]
    if names == ["*"] and {"-mindepth", "-type"}.isdisjoint(tests):
        found = starts
    step.uses += tuple(map(shell.path, starts))
    if "-delete" in tests:
        step.add_trait("recursive")
        for path in found:
            shell.trace.delete(step, shell.path(path))
    for flag, file in pairwise(tests):
        if flag in ("-fprint", "-fprint0", "-fprintf", "-fls"):
            shell.write(step, file)
    if commands:
        return "".join(_run_for_each(invocation, command, found, "{}") for command in commands)
    return "".join(f"{path}\n" for path in found)


def _split_actions(words: Sequence[str]) -> tuple[list[str], list[list[str]]]:
    tests: list[str] = []
    commands: list[list[str]] = []
    current = tests
    for word in words:
        if current is tests and word in _RUNNING:
            commands.append(current := [])
            tests.append(word)
        elif current is not tests and (word == ";" or (word == "+" and current[-1:] == ["{}"])):
            current = tests
        else:
            current.append(word)
    return tests, commands


def _names_found(tests: list[str]) -> list[str]:
    names: list[str] = []
    is_narrowed = False
    is_negated = False  # Inside `-not ( ... )`.
    for before, test, value in zip(["", *tests], tests, [*tests[1:], ""], strict=False):
        if test == "-delete":
            break  # The action applies to every file matched so far.
        if test in ("(", ")"):
            is_negated = before in ("!", "-not")
        elif before in ("!", "-not") or is_negated:
            continue
        elif test == "-prune" and value in ("-o", "-or"):
            names, is_narrowed = [], False  # So far the tests said what to leave out.
        elif test in _NAMING:
            names.append(value)
        is_narrowed |= _narrows(test) is not None or (test, value) == ("-type", "l")
    if is_narrowed:
        return [name for name in names if name != "*"] or [unknowns.FOUND]
    return names or ["*"]


def fd(invocation: Invocation) -> str:
    pattern, *starts = invocation.arguments or [""]
    is_narrowed = pattern not in ("", ".") or invocation.has("--extension")
    found = [f"{start}/{unknowns.FOUND if is_narrowed else '*'}" for start in starts or ["."]]
    if not invocation.rest:
        return "".join(f"{path}\n" for path in found)
    words = [_PLACEHOLDER.sub("{}", word) for word in invocation.rest]
    return _run_for_each(invocation, words if "{}" in "".join(words) else [*words, "{}"], found, "{}")


def xargs(invocation: Invocation) -> str:
    text = roles.apply(invocation)
    words = invocation.rest or ["echo"]
    placeholder = invocation.last("placeholder") or ("{}" if invocation.has("--replace") else None)
    is_by_line = placeholder or invocation.has("--null", "--delimiter") or "-c" in words
    items = (text.replace("\0", "\n").splitlines() if is_by_line else text.split()) or [unknowns.OUTPUT]
    if placeholder and any(placeholder in word for word in words):
        return _run_for_each(invocation, words, items, placeholder)
    return _run_on_many(invocation, [*words, *items])


def parallel(invocation: Invocation) -> str:
    """The command is a shell line. Without a command, each input item is run as a shell line."""
    words = list(invocation.rest)
    count = next((i for i, word in enumerate(words) if word.startswith(":::")), len(words))
    items = [word for word in words[count:] if not word.startswith(":::")] or invocation.stdin.splitlines()
    template = [_PLACEHOLDER.sub("{}", word) for word in words[:count]]
    shell = invocation.shell
    if "dry-run" in invocation.step.traits:
        return unknowns.OUTPUT
    if not template:
        return shell.fork().run_text("\n".join(items))
    if len(template) == 1:
        line = template[0] if "{}" in template[0] else template[0] + " {}"
        shell.trace.budget.spend(len(items) * (1 + len(line) // 8))
        return shell.fork().run_text("\n".join(line.replace("{}", shlex.quote(item)) for item in items))
    if not any("{}" in word for word in template):
        template.append("{}")
    return _run_for_each(invocation, template, items or [unknowns.OUTPUT], "{}")


def _run_for_each(invocation: Invocation, words: Sequence[str], items: list[str], placeholder: str) -> str:
    items = list(dict.fromkeys(items))
    placeholders = sum(word.count(placeholder) for word in words)
    outputs = []
    for item in items[:_MAX_ITEMS]:
        invocation.shell.trace.budget.spend(len(item) * placeholders // SCANNED_PER_UNIT)
        outputs.append(_run_on_many(invocation, [word.replace(placeholder, item) for word in words]))
    if others := items[_MAX_ITEMS:]:
        outputs.append(_run_on_many(invocation, [word for word in words if word != placeholder] + others))
    return "".join(outputs)


def _run_on_many(invocation: Invocation, words: Sequence[str]) -> str:
    """Even a plain `rm` sweeps through a tree when a search feeds it."""
    steps = invocation.shell.trace.steps
    first = len(steps)
    output = invocation.shell.fork().run(words)
    for step in steps[first:]:
        if step.deletes and step.program != "mv":
            step.add_trait("recursive")
    return output


def list_folder(invocation: Invocation) -> str:
    roles.apply(invocation)
    narrowing = invocation.last("filter")
    names = [
        word if invocation.has("-d") or ("*" in word and not narrowing) else f"{word}/{narrowing or '*'}"
        for word in invocation.all("uses") or ["."]
    ]
    return "".join(f"{name}\n" for name in names)


HANDLERS = {"find": find, "fd": fd, "xargs": xargs, "parallel": parallel, "ls": list_folder}
