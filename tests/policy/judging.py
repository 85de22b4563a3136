"""Short ways to write policies, calls and conversations. The commands are only ever judged."""

import json
from textwrap import dedent

from policy import Call, Context, Part, parse
from policy.authoring.yaml_edits import as_yaml

WORKSPACE = "/home/dev/project"


def policy(text, above=None):
    return parse(dedent(text), "policy.yaml", above)


def asking(condition):
    return policy(
        f"disable: [default]\nrules:\n- id: r\n  effect: ask\n  tool: '*'\n  when: {as_yaml(condition)}"
    )


def sh(command):
    return Call("Bash", {"command": command})


def call(tool, /, **arguments):
    return Call(tool, arguments)


def context(**fields):
    return Context(**{"workspace": WORKSPACE, "transcript": fields.get("history"), **fields})


def verdict(rules, made, **fields):
    """`deny no-publish`, or plain `allow`."""
    decision = rules.judge(sh(made) if isinstance(made, str) else made, context(**fields))
    return "allow" if decision.verdict == "allow" else f"{decision.verdict} {decision.rule}"


class Past:
    """A history of the user's words (text), calls and other parts, which counts how it is read."""

    def __init__(self, *items, schemas=None, descriptions=None):
        self._parts = [self._part(item) for item in items]
        self._schemas = schemas or {}
        self._descriptions = descriptions or {}
        self.whole_reads = 0

    @staticmethod
    def _part(item):
        if isinstance(item, str):
            return Part("text", "user", item)
        return Part("call", "assistant", call=item) if isinstance(item, Call) else item

    def parts(self):
        self.whole_reads += 1
        return self._parts

    def calls_mentioning(self, word):
        return [part.call for part in self._parts if part.call and word in json.dumps(part.call.arguments)]

    def description(self, tool):
        return self._descriptions.get(tool, "")

    def schema(self, tool):
        return self._schemas.get(tool)
