"""Text for a new policy: the commented template, or an allow-list drafted from the calls seen."""

import re
from collections import Counter, defaultdict
from pathlib import Path

from policy.authoring.yaml_edits import as_yaml
from policy.calls.steps import StepReader
from policy.calls.toolnames import as_glob
from policy.rules.ruleset import needs_listing
from policy.types import Call, Context

MAX_PROGRAMS = 60  # A tool that ran more is a general shell, and a list of them would only get in the way.

_HEADER = """\
# Drafted by `callgate init --from-log` from {calls:,} logged calls. Read it before you rely on it:
# it lists what the agents did, which may be more than they should do.
version: 1

# Whatever no rule below allows is denied...
default: deny
# ...once you remove this line. Until then it is only logged.
observe: [default.deny]

rules:
"""


def template() -> str:
    return Path(__file__).with_name("template.yaml").read_text(encoding="utf-8")


class Draft:
    def __init__(self) -> None:
        self._reader = StepReader({})
        self._allowed: Counter[tuple[str, bool]] = Counter()
        self._stopped: Counter[tuple[str, bool]] = Counter()
        self._programs: defaultdict[str, set[str]] = defaultdict(set)

    @property
    def calls(self) -> int:
        return self._allowed.total() + self._stopped.total()

    def see(self, call: Call, *, allowed: bool) -> None:
        if not allowed:
            self._stopped[call.tool, call.hosted] += 1
            return
        steps = [step for step in self._reader.steps_of_earlier(call, Context()) if needs_listing(step)]
        self._allowed.update({(step.call.tool, call.hosted) for step in steps} or [(call.tool, call.hosted)])
        for step in steps:
            self._programs[step.call.tool].add(step.program)

    def text(self) -> str:
        blocks = [self._rule(number, *key) for number, key in enumerate(sorted(self._allowed), 1)]
        blocks += [
            f"  # Not listed, because every call of it was stopped: {as_yaml(tool)}\n"
            for tool, _ in sorted(self._stopped.keys() - self._allowed.keys())
        ]
        return _HEADER.format(calls=self.calls) + "\n".join(blocks)

    def _rule(self, number: int, tool: str, hosted: bool) -> str:
        key = tool, hosted
        lines = [
            f"  # {self._allowed[key]:,} allowed, {self._stopped[key]:,} stopped",
            f"  - id: seen-{number}-{re.sub(r'[^A-Za-z0-9]+', '-', tool)[:60]}",
            "    effect: allow",
            f"    tool: {as_yaml(as_glob(tool))}",
        ]
        programs = sorted(self._programs[tool])
        are_plain = all(re.fullmatch(r"\w[\w.+-]*", name) for name in programs)
        if hosted:
            lines.append("    hosted: true")
        elif 0 < len(programs) <= MAX_PROGRAMS and are_plain:
            lines.append(f"    command: {as_yaml(programs)}")
        return "\n".join(lines) + "\n"
