"""The exceptions in a policy: what each covers, where it came from, and the text without it."""

import json
import re
from contextlib import suppress
from datetime import UTC, datetime

from msgspec import Struct

from policy.actions.json_values import digest
from policy.authoring.yaml_edits import remove_item, source_of
from policy.engine import parse
from policy.rules.layer import Layer
from policy.schema.model import Rule
from policy.schema.yamlfile import ConfigError, Document
from policy.types import Context, Subject, Verdict

PREFIX = "exception-"
MAX_REASON = 500

_TEXT = r'("(?:[^"\\]|\\.)*")'
_CALLER = re.compile(
    rf"workspace == {_TEXT} && agent == {_TEXT} && team == {_TEXT} && subject\.id == {_TEXT}"
)
_ORIGIN = re.compile(r"# Added by (.+?) at (\d{4}-\S+Z)(?: for decision (\w+))?(?:: (.*))?$")


class Origin(Struct, frozen=True):
    """Kept as a comment on the rule's first line, so that it outlives the log and travels with the file."""

    login: str
    time: float
    reason: str = ""
    decision: str = ""

    def comment(self) -> str:
        moment = datetime.fromtimestamp(self.time, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        decision = f" for decision {self.decision}" if re.fullmatch(r"\w{1,64}", self.decision) else ""
        reason = f": {self.reason[:MAX_REASON]}" if self.reason.strip() else ""
        text = f"Added by {self.login} at {moment}{decision}{reason}"
        return " ".join("".join(char if char.isprintable() else " " for char in text).split())


class ListedException(Struct, frozen=True):
    spec: Rule
    source: str  # The rule as it is written.
    is_on: bool
    caller: Context | None  # Whom and where it covers, unless it was written by hand.
    origin: Origin | None

    @property
    def digest(self) -> str:
        return digest(repr(self.spec))[:16]


def is_exception(rule: Rule) -> bool:
    return rule.effect is Verdict.ALLOW and bool(rule.overrides or rule.id.startswith(PREFIX))


def caller_condition(context: Context) -> str:
    # An empty one is tested too: left out, it would stand for every workspace, agent, team or subject.
    caller = {"workspace": context.workspace or "", "agent": context.agent, "team": context.team}
    caller["subject.id"] = context.subject.id
    return " && ".join(f"{key} == {json.dumps(value, ensure_ascii=False)}" for key, value in caller.items())


def scope_in_words(context: Context) -> str:
    agent = f"the agent {context.agent}" if context.agent else "every caller that has no agent key"
    team = f" of the team {context.team}" if context.team else ""
    subject = f" acting for {context.subject.id}" if context.subject.id else ""
    place = f"in the workspace {context.workspace}" if context.workspace else "wherever no workspace is known"
    return f"{agent}{team}{subject}, {place}"


def exceptions_in(layer: Layer) -> list[ListedException]:
    document, enabled = layer.document, {entry.spec.id for entry in layer.rules}
    found = []
    for at, rule in enumerate(layer.file.rules):
        if is_exception(rule):
            source = source_of(document, document.node(("rules", at)))
            found.append(ListedException(rule, source, rule.id in enabled, _caller(rule), _origin(source)))
    return found


def remove_exception(text: str, name: str, rule_id: str) -> str:
    """Raises ConfigError if the text has no such exception, or other rules depend on its lines."""
    file = parse(text, name).layers[-1].file
    at = next((at for at, rule in enumerate(file.rules) if rule.id == rule_id and is_exception(rule)), None)
    if at is None:
        raise ConfigError(f'there is no exception "{rule_id[:100]}"')
    with suppress(ConfigError):
        text = remove_item(Document(text, name), "rules", at)
        if rule_id in file.disable:
            text = remove_item(Document(text, name), "disable", file.disable.index(rule_id))
        if parse(text, name).layers[-1].file.rules == (*file.rules[:at], *file.rules[at + 1 :]):
            return text
    raise ConfigError(f'other lines of the policy depend on "{rule_id}"; remove it by hand')


def _caller(rule: Rule) -> Context | None:
    with suppress(ValueError):
        if found := _CALLER.fullmatch(rule.when):
            workspace, agent, team, subject = map(json.loads, found.groups())
            return Context(workspace or None, agent, team, Subject(subject))
    return None


def _origin(source: str) -> Origin | None:
    with suppress(ValueError):
        if found := _ORIGIN.search(source.partition("\n")[0]):
            login, moment, decision, reason = found.groups("")
            return Origin(login, datetime.fromisoformat(moment).timestamp(), reason, decision)
    return None
