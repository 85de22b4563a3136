"""Every rule that a policy has or could have, and the switch between enforce, observe and off."""

import json
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Literal

from msgspec import Struct

from policy.authoring.yaml_edits import append_names, remove_item, replace_node
from policy.engine import Policy, parse
from policy.rules.layer import Layer, pack, pack_names, with_included
from policy.schema.model import DEFAULT_DENY, Example, Rule
from policy.schema.yamlfile import ConfigError, Document, Place, closest
from policy.types import Mode, Verdict

State = Literal["enforce", "observe", "off"]
STATES: tuple[State, ...] = ("enforce", "observe", "off")  # The strictest first.

_DEFAULT_DENY = Rule(
    id=DEFAULT_DENY, effect=Verdict.DENY, tool=("*",), message="Only calls that a rule lists are allowed."
)


class ListedRule(Struct, frozen=True):
    spec: Rule
    state: State
    layer: Layer  # The one that decides its state.
    pack: str = ""  # Empty for a file's own rule, which is at `place`.
    place: Place = ()
    by_profile: bool = False  # Only the callers of some profiles have it.

    @property
    def source(self) -> str:
        document = self.layer.document
        return f"the pack {self.pack}" if self.pack else f"{document.name}:{document.line(self.place)}"

    @property
    def states(self) -> tuple[State, ...]:
        """Those that it can be switched to."""
        if self.spec.effect is Verdict.ALLOW:
            return "enforce", "off"
        return ("enforce", "observe") if self.spec is _DEFAULT_DENY else STATES

    @property
    def examples(self) -> list[tuple[Verdict, str]]:
        return [
            (verdict, _example_text(example))
            for verdict in (Verdict.DENY, Verdict.ASK, Verdict.ALLOW)
            for example in getattr(self.spec.examples, verdict.value)
        ]


def listed_rules(policy: Policy) -> list[ListedRule]:
    """The files' own rules, then those of every pack. A pack's rule has its strictest state in any layer."""
    own: list[ListedRule] = []
    built_in: dict[str, ListedRule] = {}
    for layer in policy.layers:
        for rule in _of_layer(policy, layer):
            known = built_in.get(rule.spec.id)
            if not rule.pack:
                own.append(rule)
            elif known is None or STATES.index(rule.state) < STATES.index(known.state):
                built_in[rule.spec.id] = rule
    return [*own, *built_in.values()]


def find_rule(policy: Policy, rule_id: str) -> ListedRule:
    """Raises ConfigError."""
    rules = listed_rules(policy)
    if found := next((rule for rule in rules if rule.spec.id == rule_id), None):
        return found
    raise ConfigError(
        f'there is no rule "{rule_id[:100]}"{closest(rule_id[:100], (r.spec.id for r in rules))}'
    )


def switch(text: str, name: str, rule_id: str, state: State) -> str:
    """The text with one rule in `state`, and every other as it was. Raises ConfigError."""
    policy = parse(text, name)
    rule, wanted = find_rule(policy, rule_id), _states(policy)
    if state not in rule.states:
        raise ConfigError(f'"{rule_id}" can only be set to {" or ".join(rule.states)}')
    if state == rule.state:
        return text
    wanted[rule.pack, rule_id] = state
    if rule.state == "off":
        text = _without_names(Document(text, name), "disable", rule)
        if rule.pack and find_rule(parse(text, name), rule_id).state == "off":
            text = append_names(Document(text, name), "packs", [rule.pack])
    if state == "enforce":
        text = _without_names(Document(text, name), "observe", rule)
        if rule.spec.mode is Mode.OBSERVE and not rule.pack:
            document = Document(text, name)
            text = replace_node(document, document.node((*rule.place, "mode")), "enforce")
    # A glob or a pack that had to go also stood for other rules, which are now named one by one.
    for key, names in _names_to_add(_states(parse(text, name)), wanted).items():
        if names:
            text = append_names(Document(text, name), key, names)
    if _states(parse(text, name)) != wanted:
        raise ConfigError(f'"{rule_id}" cannot be set to {state} alone; change the policy by hand')
    return text


def _of_layer(policy: Policy, layer: Layer) -> Iterator[ListedRule]:
    teams = [team for team in policy.layers if layer in team.above]
    lifted = {name for team in teams for name in team.disabled_above & layer.liftable}

    def state(rule: Rule, is_on: bool) -> State:
        if not is_on or rule.id in lifted:
            return "off"
        return "observe" if rule.mode is Mode.OBSERVE or rule.id in layer.observed else "enforce"

    enabled = {entry.spec.id for entry in layer.rules}
    for at, rule in enumerate(layer.file.rules):
        yield ListedRule(rule, state(rule, rule.id in enabled), layer, place=("rules", at))
    if layer.file.default == "deny":
        yield ListedRule(_DEFAULT_DENY, state(_DEFAULT_DENY, True), layer, place=("default",))
    for_all = layer.packs if layer is policy.layers[0] else layer.listed_packs
    for_some = {name for names in layer.profile_packs for name in names}.difference(for_all)
    for name in with_included(["default", *pack_names()]):
        enabled = {entry.spec.id for entry in layer.rules_of([name]) if name in for_all or name in for_some}
        for rule in pack(name).file.rules:
            yield ListedRule(rule, state(rule, rule.id in enabled), layer, name, by_profile=name in for_some)


def _states(policy: Policy) -> dict[tuple[str, str], State]:
    return {(rule.pack, rule.spec.id): rule.state for rule in listed_rules(policy)}


def _without_names(document: Document, key: str, rule: ListedRule) -> str:
    """Takes each entry that stands for the rule out of `disable` or `observe`."""
    packs = [name for name in pack_names() if key == "disable" and rule.pack in with_included([name])]
    globs: tuple[str, ...] = getattr(rule.layer.file, key)
    for at, glob in reversed(list(enumerate(globs))):
        if fnmatchcase(rule.spec.id, glob) or any(fnmatchcase(name, glob.lower()) for name in packs):
            document = Document(remove_item(document, key, at), document.name)
    return document.text


def _names_to_add(
    present: dict[tuple[str, str], State], wanted: dict[tuple[str, str], State]
) -> dict[str, list[str]]:
    needed = {name for (name, _), state in wanted.items() if state != "off"}
    names: dict[str, list[str]] = {"disable": [], "observe": []}
    differing = [key for key, state in wanted.items() if present[key] != state]
    for pack_name, rule_id in differing:
        state = wanted[pack_name, rule_id]
        is_whole_pack = pack_name and pack_name not in needed and len(differing) > 1
        if state != "enforce":
            names["disable" if state == "off" else "observe"].append(pack_name if is_whole_pack else rule_id)
    return {key: list(dict.fromkeys(each)) for key, each in names.items()}


def _example_text(example: str | Example) -> str:
    if isinstance(example, str):
        return example
    text = example.command or f"{example.tool} {json.dumps(example.args, ensure_ascii=False)}"
    after = f"  (after {', '.join(example.after)})" if example.after else ""
    said = f'  (the user said "{example.user_said}")' if example.user_said else ""
    return text.removesuffix(" {}") + after + said
