"""Things in a valid policy that are most likely not what its author meant."""

from collections.abc import Iterator

from policy.actions.json_values import Unjudgeable
from policy.calls.steps import bare_step
from policy.rules.budgets import Budgets
from policy.rules.layer import Layer
from policy.rules.ruleset import RuleEntry
from policy.types import Call, Context


def warnings(layer: Layer) -> Iterator[str]:
    yield from map(str, layer.document.slips.values())
    if layer.file.packs == () and not layer.file.disable and not layer.above:
        where = f"{layer.document.name}:{layer.document.line(('packs',))}"
        yield f'{where}: "packs: []" changes nothing; to turn the default rules off, write disable: [default]'
    anything_closed = any(each.file.default == "deny" for each in (*layer.above, layer))
    for entry in layer.rules:
        start = f'{entry.source}: rule "{entry.spec.id}"'
        if entry.permits and not (entry.lifts or anything_closed):
            yield f'{start} changes nothing: an allow lifts only the rules that it names in "overrides"'
        if _denies_unrelated_calls(entry):
            reads_arguments = entry.condition and "args" in entry.condition.variables
            what, name = ("argument", "args") if reads_arguments else ("claim", "claims")
            yield f'{start} denies every call that lacks its {what}; add "tool" or has({name}.NAME)'
    yield from _unbounded_claims(layer)


def _unbounded_claims(layer: Layer) -> Iterator[str]:
    budgets = Budgets((*layer.above, layer)).all
    for budget in Budgets((layer,)).all:
        if not (budget.ignores_subject or any(other.bounds(budget) for other in budgets)):
            start = f'{layer.document.name}: limit "{budget.spec.id}"'
            advice = f"unless a token names the subject; also limit {budget.spec.count} per agent or team"
            if budget.spec.per == "subject":
                yield f"{start} counts an agent's subjects as one, {advice}"
            if budget.is_for_some_subjects:
                yield f"{start} does not hold for a caller that claims another subject or group, {advice}"


def _denies_unrelated_calls(entry: RuleEntry) -> bool:
    rule = entry.spec
    if entry.permits or rule.tool or rule.has_action_keys or rule.uses_flow or rule.hosted:
        return False
    try:
        entry.holds(bare_step(Call("", {})), Context())
    except Unjudgeable:
        return True
    return False
