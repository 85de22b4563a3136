"""Adds a narrow exception for one stopped call to a policy's text, and leaves the rest as it was."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml
from msgspec.structs import replace

from policy.actions.json_values import digest, essence
from policy.authoring.atomic_write import replace_file
from policy.calls.toolnames import as_glob
from policy.engine import DEFAULT_TEXT, Policy, parse
from policy.schema.model import DEFAULT_DENY
from policy.schema.yamlfile import ConfigError, Document, read_text
from policy.types import Call, Context, Verdict

Fields = dict[str, str]  # A rule's keys, with their values already written as YAML.


def allow_always(path: Path, call: Call, context: Context, rules: Iterable[str] = ()) -> None:
    """`add_exception` on a file, which is created if need be and replaced in one step."""
    path, exists = path.resolve(), path.exists()
    text = add_exception(read_text(path) if exists else DEFAULT_TEXT, str(path), call, context, rules)
    try:
        replace_file(path, text.encode())
    except OSError as error:
        raise ConfigError(f"cannot be written: {error.strerror}", str(path)) from None


def add_exception(
    text: str, name: str, call: Call, context: Context, rules: Iterable[str] = (), above: Policy | None = None
) -> str:
    """The text with a rule that allows exactly this call, for this caller and workspace.

    `rules` are those that stopped it at the time: some depend on a history that is no longer at hand.
    Raises ConfigError if the text is faulty, or no exception in it can let the call through.
    """
    policy = parse(text, name, above)
    context = _as_judged(policy, context)
    taken = {rule.id for rule in policy.layers[-1].file.rules}
    for stopped, names in _stops(policy, call, context, set(rules) - {""}):
        fields = _exception(stopped, context, names)
        if fields["id"] not in taken:
            taken.add(fields["id"])
            text = _append_rule(Document(text, name), fields)
    try:
        decision = parse(text, name, above).judge(call, context)
    except ConfigError as error:
        raise ConfigError(f"no exception can be added: {error.message}", name) from None
    if decision.verdict is not Verdict.ALLOW:
        raise ConfigError(f'no exception can lift "{decision.rule}"; change the policy by hand', name)
    return text


def scope_of(policy: Policy, context: Context) -> str:
    """Whom and where an exception covers, in words."""
    agent = f"the agent {context.agent}" if context.agent else "every caller that has no agent key"
    team = f" of the team {context.team}" if context.team else ""
    subject = f" acting for {context.subject.id}" if context.subject.id else ""
    workspace = _as_judged(policy, context).workspace
    place = f"in the workspace {workspace}" if workspace else "wherever no workspace is known"
    return f"{agent}{team}{subject}, {place}"


def _as_judged(policy: Policy, context: Context) -> Context:
    return replace(context, workspace=policy.profile(context).workspace or context.workspace)


def _stops(policy: Policy, call: Call, context: Context, rules: set[str]) -> list[tuple[Call, set[str]]]:
    """The call, or its inner calls, each with the rules that stop it."""
    known = {name for layer in policy.layers for name in layer.stopping_ids}
    stops: dict[int, tuple[Call, set[str]]] = {}
    for finding in policy.findings(call, context):
        if finding.effect is not Verdict.ALLOW and not (finding.lifted_by or finding.observed):
            stops.setdefault(id(finding.step.call), (finding.step.call, set()))[1].add(finding.rule)
        rules.discard(finding.rule)
    if rules:
        stops.setdefault(id(call), (call, set()))[1].update(rules)
    if fixed := {name for _, names in stops.values() for name in names} - known:
        message = f'no exception can lift "{min(fixed)}", which is not a rule; change the policy by hand'
        raise ConfigError(message, policy.layers[-1].document.name)
    return list(stops.values())


def _exception(call: Call, context: Context, rules: set[str]) -> Fields:
    # An empty one is tested too: left out, it would stand for every workspace, agent, team or subject.
    caller = {"workspace": context.workspace or "", "agent": context.agent, "team": context.team}
    caller["subject.id"] = context.subject.id
    when = " && ".join(f"{key} == {json.dumps(value, ensure_ascii=False)}" for key, value in caller.items())
    values = {
        "tool": as_glob(call.tool),
        "hosted": call.hosted or None,
        "arguments": None if call.hosted else essence(call),
        "when": when,
        "overrides": sorted(rules - {DEFAULT_DENY}) or None,
    }
    fields = {key: as_yaml(value) for key, value in values.items() if value is not None}
    return {"id": f"exception-{digest(fields)[:8]}", "effect": "allow", **fields}


class _Dumper(yaml.SafeDumper):
    """Quotes all text, so that it can never read back as another type or span lines."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = "'" if '"' in text and text.isprintable() else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def as_yaml(value: Any) -> str:
    """The value on one line."""
    listed = yaml.dump(
        [value], None, _Dumper, default_flow_style=True, width=2**31, allow_unicode=True, sort_keys=False
    )
    return listed.strip()[1:-1]


def _append_rule(document: Document, fields: Fields) -> str:
    text = document.text
    newline = "\r\n" if "\r\n" in text else "\n"
    root, rules = document.root, document.node(("rules",))
    inline = "{" + ", ".join(f"{key}: {value}" for key, value in fields.items()) + "}"

    def splice(start: int, end: int, new: str) -> str:
        return text[:start] + new.replace("\n", newline) + text[end:]

    def block(indent: int) -> str:
        lines = "\n".join(f"{' ' * indent}  {key}: {value}" for key, value in fields.items())
        return f"\n{' ' * indent}- {lines.lstrip()}"

    if "rules" not in document.keys(()):
        if text.startswith("{", root.start_mark.index):
            start = root.start_mark.index + 1
            return splice(start, start, f'"rules": [{inline}]{", " if root.value else ""}')
        end = len(text.rstrip())
        return splice(
            end, len(text), f"\n{' ' * root.start_mark.column}rules:{block(root.start_mark.column + 2)}\n"
        )
    if isinstance(rules, yaml.SequenceNode) and rules.value:
        if rules.flow_style:
            end = rules.value[-1].end_mark.index
            return splice(end, end, f", {inline}")
        end = _line_end(text, _content_end(text, rules))
        dash = text.rindex("-", 0, rules.value[0].start_mark.index + 1)
        return splice(end, end, block(min(rules.start_mark.column, dash - text.rfind("\n", 0, dash) - 1)))
    start, end = rules.start_mark.index, rules.end_mark.index  # Nothing, or `[]`.
    if getattr(root, "flow_style", False):
        return splice(start, end, f"[{inline}]")
    line_end = _line_end(text, end)
    return splice(
        len(text[:start].rstrip(" ")), line_end, text[end:line_end] + block(root.start_mark.column + 2)
    )


def _content_end(text: str, node: yaml.Node) -> int:
    """Where a block's own text ends. Its end mark lies past any comments that belong to the next key."""
    lines = text[: node.end_mark.index].splitlines(keepends=True)
    while not lines[-1].strip() or re.match(rf" {{0,{node.start_mark.column}}}#", lines[-1]):
        lines.pop()
    return len("".join(lines).rstrip("\r\n"))


def _line_end(text: str, position: int) -> int:
    found = re.compile(r"[\r\n]|\Z").search(text, position)
    return found.start() if found else len(text)
