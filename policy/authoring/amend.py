"""Adds a narrow exception for one stopped call to a policy's text, and leaves the rest as it was."""

from collections.abc import Iterable

from msgspec.structs import replace

from policy.actions.json_values import digest, essence
from policy.authoring.exceptions import PREFIX, Origin, caller_condition, scope_in_words
from policy.authoring.yaml_edits import Fields, append_mapping, as_yaml
from policy.calls.toolnames import as_glob
from policy.engine import Policy, parse
from policy.schema.model import DEFAULT_DENY
from policy.schema.yamlfile import ConfigError, Document
from policy.types import Call, Context, Verdict


def add_exception(
    text: str,
    name: str,
    call: Call,
    context: Context,
    rules: Iterable[str] = (),
    origin: Origin | None = None,
) -> str:
    """The text with a rule that allows exactly this call, for this caller and workspace.

    `rules` are those that stopped it at the time: some depend on a history that is no longer at hand.
    Raises ConfigError if the text is faulty, or no exception in it can let the call through.
    """
    policy = parse(text, name)
    context = _as_judged(policy, context)
    taken = {rule.id for rule in policy.layers[-1].file.rules}
    for stopped, names in _stops(policy, call, context, set(rules) - {""}):
        fields = _exception(stopped, context, names)
        if fields["id"] not in taken:
            taken.add(fields["id"])
            text = append_mapping(Document(text, name), "rules", fields, origin.comment() if origin else "")
    try:
        decision = parse(text, name).judge(call, context)
    except ConfigError as error:
        raise ConfigError(f"no exception can be added: {error.message}", name) from None
    if decision.verdict is not Verdict.ALLOW:
        raise ConfigError(f'no exception can lift "{decision.rule}"; change the policy by hand', name)
    return text


def scope_of(policy: Policy, context: Context) -> str:
    """Whom and where an exception covers, in words."""
    return scope_in_words(_as_judged(policy, context))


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
    values = {
        "tool": as_glob(call.tool),
        "hosted": call.hosted or None,
        "arguments": None if call.hosted else essence(call),
        "when": caller_condition(context),
        "overrides": sorted(rules - {DEFAULT_DENY}) or None,
    }
    fields = {key: as_yaml(value) for key, value in values.items() if value is not None}
    return {"id": f"{PREFIX}{digest(fields)[:8]}", "effect": "allow", **fields}
