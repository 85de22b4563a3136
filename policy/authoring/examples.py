"""Runs the examples that rules carry."""

from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct

from policy.calls.checks import result_text
from policy.engine import Policy
from policy.rules.ruleset import RuleEntry
from policy.schema.durations import instant
from policy.schema.model import Example
from policy.schema.yamlfile import ConfigError
from policy.types import Call, Check, Context, Json, Part, Subject, Verdict

SHELL = "bash"  # The tool that a bare command is given to.


class Outcome(Struct, frozen=True):
    rule: str
    source: str  # `file:line` of the example.
    call: Call
    fault: str  # Empty if the example passed.


class Sketch(Struct, frozen=True):
    """A conversation as an example or `callgate check` describes it."""

    user_said: str
    results: Sequence[str]
    declared: Json | None = None

    def parts(self) -> Sequence[Part]:
        return [
            Part("text", "user", self.user_said),
            *(Part("result", "tool", text) for text in self.results),
        ]

    def description(self, tool: str) -> str:
        return ""

    def calls_mentioning(self, word: str) -> Sequence[Call]:
        return ()

    def schema(self, tool: str) -> Json | None:
        return self.declared


def run_examples(policy_for: Callable[[Context], Policy], rules: Sequence[RuleEntry]) -> Iterator[Outcome]:
    """Judges each example by its caller's whole policy. One with its rule's effect must match that rule."""
    for entry in rules:
        for expected in Verdict:
            for at, written in enumerate(getattr(entry.spec.examples, expected.value)):
                example = Example(command=written) if isinstance(written, str) else written
                call, context = _situation(example)
                line = entry.document.line((*entry.place, "examples", expected.value, at))
                try:
                    fault = _fault(policy_for(context), entry, expected, call, context)
                except ConfigError as error:
                    fault = f"its team has no policy that loads: {error}"
                yield Outcome(entry.spec.id, f"{entry.document.name}:{line}", call, fault)


def _situation(example: Example) -> tuple[Call, Context]:
    arguments = {"command": example.command} if example.command else example.args
    sketch = Sketch(example.user_said, example.results, example.schema)
    return Call(example.tool or SHELL, arguments, example.hosted), Context(
        workspace=example.workspace,
        agent=example.agent,
        team=example.team,
        subject=Subject(example.subject, example.groups),
        history=sketch,
        transcript=sketch,
        labels=frozenset(example.after),
        proven_labels=frozenset(example.after),
        checks=tuple(Check(Call(each.tool, each.args), result_text(each.result)) for each in example.earlier),
        claims=example.claims,
        time=instant(example.time),
    )


def _fault(policy: Policy, entry: RuleEntry, expected: Verdict, call: Call, context: Context) -> str:
    decision = policy.judge(call, context)
    own = [
        found
        for found in policy.findings(call, context)
        if found.rule == entry.spec.id and not found.lifted_by
    ]
    verdict, rule = decision.verdict, decision.rule
    if verdict is Verdict.ALLOW and entry.spec.id in decision.observed:  # Tested as it would be enforced.
        verdict, rule = own[0].effect, entry.spec.id
    if verdict is not expected:
        return f"expected {expected}, got {verdict}" + (f" by {rule}" if rule else "")
    if expected is entry.spec.effect and not own:
        return f"got {verdict}" + (f" by {rule}" if rule else "") + ", but this rule did not match"
    return ""
