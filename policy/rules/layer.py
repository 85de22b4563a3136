"""One policy file, checked and compiled, and the built-in packs that it lists."""

from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cache
from itertools import chain
from pathlib import Path
from typing import TypeVar

from msgspec import Struct

from policy.conditions.expression import Condition, Expression, ResultCondition
from policy.rules.flow import LabelEntry
from policy.rules.limits import LimitEntry
from policy.rules.matcher import Entry
from policy.rules.results import Requirement
from policy.rules.ruleset import RuleEntry
from policy.schema.model import DEFAULT_DENY, Labelling, Limit, PackFile, PolicyFile, Rule, Selector
from policy.schema.yamlfile import Document, Place, closest
from policy.text_formats import catalog
from policy.types import Verdict

X = TypeVar("X", bound=Expression)

PACKS = Path(__file__).parents[1] / "packs"
DEFAULT_PACK = "default"
_MAY_BE_EMPTY = ("overrides", "add", "remove", "message")


class Pack(Struct, frozen=True):
    file: PackFile
    rules: tuple[RuleEntry, ...]


def pack_names() -> list[str]:
    return sorted(path.stem for path in PACKS.glob("*.yaml"))


@cache
def pack(name: str) -> Pack:
    document = Document((PACKS / f"{name}.yaml").read_text(encoding="utf-8"), f"packs/{name}.yaml")
    file = document.convert(PackFile)
    return Pack(file, _compile_rules(document, file.rules, {rule.id for rule in file.rules}, own=False))


def with_included(names: Iterable[str], without: Collection[str] = ()) -> list[str]:
    """The packs and all that they include, each once."""
    found: list[str] = []
    for name in names:
        if name not in without:
            found += [name, *with_included(pack(name).file.include, without)]
    return list(dict.fromkeys(found))


def _rules_in(packs: Iterable[str]) -> list[RuleEntry]:
    return [entry for name in dict.fromkeys(packs) for entry in pack(name).rules]


def _ids(entries: Iterable[RuleEntry]) -> set[str]:
    return {entry.spec.id for entry in entries}


@cache
def _default_labels() -> tuple[LabelEntry, ...]:
    document = Document.read(Path(__file__).with_name("labels.yaml"))
    return _compile_labels(document, document.convert(tuple[Labelling, ...], ("labels",)))


class Layer:
    """Raises ConfigError for the first fault. `above` holds the organisation's layers, for a team's file."""

    def __init__(self, document: Document, above: Sequence["Layer"] = ()) -> None:
        self.document, self.above = document, above
        self.file = file = document.convert(PolicyFile)
        listed = self._pack_names(file.packs or (), ("packs",))
        by_profile = [
            self._pack_names(profile.packs, ("profiles", at, "packs"))
            for at, profile in enumerate(file.profiles)
        ]
        built_in = _rules_in(with_included([DEFAULT_PACK, *listed, *chain(*by_profile)]))
        off, self._disabled_built_in, disabled_own = self._read_disable(built_in)
        self.packs = with_included([DEFAULT_PACK, *listed], off)
        self.listed_packs = with_included(listed, off)
        # A profile may give its callers a pack that is off for everyone else.
        self.profile_packs = [with_included(names, off.difference(names)) for names in by_profile]
        self.pack_rules = self.rules_of(chain(self.packs, *self.profile_packs))
        self._check_ids_differ()

        # A disabled rule can still be named, so that switching it off takes one line.
        stopping = [*file.rules, *(entry.spec for entry in built_in)]
        self.stopping_ids = {rule.id for rule in stopping if rule.effect is not Verdict.ALLOW}
        self.stopping_ids.add(DEFAULT_DENY)
        known = self.stopping_ids.union(*(layer.stopping_ids for layer in above))
        own_rules = _compile_rules(document, file.rules, known, own=True)
        self.rules = tuple(entry for entry in own_rules if entry.spec.id not in disabled_own)
        self.observed = _resolve(document, ("observe",), file.observe, self.stopping_ids)
        self.liftable = _resolve(document, ("liftable",), file.liftable, self.stopping_ids)
        self._check_lifts()
        self._check_trusted()
        self.disabled_above = self._find_disabled_above(off)

        catalog.check(document, file, [name for layer in above for name in layer.file.text_formats])
        self.labels = _compile_labels(document, file.labels)
        self._check_labels()
        self.limits = self._limits(file.limits, ("limits",))
        self.profile_limits = [
            self._limits(profile.limits, ("profiles", at, "limits"))
            for at, profile in enumerate(file.profiles)
        ]

    @property
    def rereads_arguments(self) -> bool:
        """Whether some condition reads `args` once for each step, not once for the call."""
        limits = [entry for entries in (self.limits, *self.profile_limits) for entry in entries]
        per_step: list[Entry] = [entry for entry in (*self.rules, *limits) if entry.reads_step]
        per_step += [*self.labels, *(entry for entry in limits if entry.spec.has_action_keys)]
        return any(entry.condition and "args" in entry.condition.variables for entry in per_step)

    def all_labels(self, above: Sequence["Layer"]) -> list[LabelEntry]:
        return [*_default_labels(), *(entry for layer in (*above, self) for entry in layer.labels)]

    def rules_of(self, packs: Iterable[str]) -> list[RuleEntry]:
        """The packs' rules that this file has not disabled."""
        return [entry for entry in _rules_in(packs) if entry.spec.id not in self._disabled_built_in]

    def _pack_names(self, names: Sequence[str], place: Place) -> list[str]:
        known = pack_names() if names else []
        for at, name in enumerate(names):
            if name.lower() not in known:
                raise self.document.error((*place, at), f'there is no pack "{name}"{closest(name, known)}')
        return [name.lower() for name in names]

    def _read_disable(self, built_in: Sequence[RuleEntry]) -> tuple[set[str], set[str], set[str]]:
        """The packs, the rules from elsewhere, and the file's own rules that `disable` names."""
        packs: set[str] = set()
        others: set[str] = set()
        own: set[str] = set()
        other_ids = _ids(built_in).union(*(layer.stopping_ids - {DEFAULT_DENY} for layer in self.above))
        own_ids = {rule.id for rule in self.file.rules}
        for at, glob in enumerate(self.file.disable):
            named_packs, named_others = _named(glob.lower(), pack_names()), _named(glob, other_ids)
            if named_packs or named_others:  # Then the file's own rules stay: "*" is meant for the packs.
                packs.update(named_packs)
                others.update(named_others)
            elif named_own := _named(glob, own_ids):
                own.update(named_own)
            else:
                hint = closest(glob, [*pack_names(), *other_ids, *own_ids])
                raise self.document.error(("disable", at), f'no pack or rule here is called "{glob}"{hint}')
        return packs, others, own

    def _find_disabled_above(self, packs: Collection[str]) -> frozenset[str]:
        """The organisation's rules that a team disables. Naming a rule that is not liftable is an error."""
        if not self.above:
            return frozenset()
        in_packs = _ids(_rules_in(with_included(packs))) - _ids(self.rules_of(self.listed_packs))
        named = in_packs | self._disabled_built_in
        for layer in self.above:
            in_force = _ids([*layer.rules, *layer.pack_rules]) & layer.stopping_ids
            if fixed := (named & in_force) - layer.liftable:
                raise self.document.error(("disable",), _not_liftable(min(fixed)))
        return frozenset(named)

    def _check_ids_differ(self) -> None:
        # A file that lists its packs may hold its own version of a default rule. Then both apply.
        chosen = self.packs if self.file.packs is None else self.listed_packs
        built_in = self.rules_of(chain(chosen, *self.profile_packs))
        taken = {entry.spec.id: entry.document.name for entry in built_in} | {DEFAULT_DENY: "callgate"}
        sections: dict[Place, Sequence[Rule | Limit]] = {("rules",): self.file.rules}
        sections[("limits",)] = self.file.limits
        sections |= {("profiles", at, "limits"): each.limits for at, each in enumerate(self.file.profiles)}
        for place, entries in sections.items():
            for at, entry in enumerate(entries):
                if entry.id in taken:
                    message = f'the id "{entry.id}" is already used by {taken[entry.id]}'
                    raise self.document.error((*place, at, "id"), message)
                taken[entry.id] = "an earlier rule or limit"

    def _check_lifts(self) -> None:
        """An exception that the organisation's policy would silently outrank is an error."""
        fixed = {name for layer in self.above for name in layer.stopping_ids - layer.liftable}
        own = {rule.id for rule in self.file.rules}
        if self.file.packs is not None:
            own |= _ids(_rules_in(chain(self.listed_packs, *self.profile_packs))) | {DEFAULT_DENY}
        for entry in self.rules:
            if entry.lifts and entry.lifts <= fixed - own:
                raise self.document.error((*entry.place, "overrides"), _not_liftable(min(entry.lifts)))

    def _check_trusted(self) -> None:
        for at, entry in enumerate(self.file.trusted):
            if "," in entry or not any(map(str.isalnum, entry)):
                message = f'"trusted" takes a list of domains, hosts, addresses and accounts, not "{entry}"'
                raise self.document.error(("trusted", at), message)

    def _check_labels(self) -> None:
        used: list[tuple[Place, str]] = []
        for at, each in enumerate(self.file.labels):
            used += [(("labels", at, "remove"), label) for label in each.remove]
        for entry in self.rules:
            used += [((*entry.place, "label"), label) for label in entry.spec.label]
            used += [((*entry.place, "after"), label) for label in entry.spec.after]
        labellings = self.all_labels(self.above) if used else []
        known = {label for entry in labellings for label in entry.spec.add}
        for place, label in used:
            if label not in known:
                raise self.document.error(place, f'nothing has the label "{label}"{closest(label, known)}')

    def _limits(self, limits: Sequence[Limit], place: Place) -> list[LimitEntry]:
        return [
            LimitEntry(
                spec=limit,
                condition=_compile_selector(self.document, (*place, at), limit),
                amount=_expression(self.document, (*place, at, "sum"), limit.sum, Expression),
            )
            for at, limit in enumerate(limits)
            if not limit.is_budget
        ]


def _compile_rules(
    document: Document, rules: Sequence[Rule], ids: Collection[str], *, own: bool
) -> tuple[RuleEntry, ...]:
    return tuple(
        RuleEntry(
            spec=rule,
            condition=_compile_selector(document, ("rules", at), rule),
            permits=rule.effect is Verdict.ALLOW,
            document=document,
            place=("rules", at),
            lifts=_resolve(document, ("rules", at, "overrides"), rule.overrides, ids),
            allowlists=own and rule.effect is not Verdict.DENY,
            requirement=_requirement(document, ("rules", at), rule),
        )
        for at, rule in enumerate(rules)
    )


def _requirement(document: Document, place: Place, rule: Rule) -> Requirement | None:
    if rule.result is None:
        return None
    place = (*place, "after_result" if rule.after_result else "unless_result", "when")
    condition = _expression(document, place, rule.result.when, ResultCondition)
    return Requirement(rule.result, condition) if condition else None


def _compile_labels(document: Document, labels: Sequence[Labelling]) -> tuple[LabelEntry, ...]:
    entries = []
    for at, each in enumerate(labels):
        condition = _compile_selector(document, ("labels", at), each)
        # Earlier calls are labelled again on later turns, when the time and the token are others.
        if condition and (names := condition.variables & {"now", "claims"}):
            message = f'a label cannot depend on "{min(names)}"; test that in the rule that uses the label'
            raise document.error(("labels", at, "when"), message)
        entries.append(LabelEntry(spec=each, condition=condition))
    return tuple(entries)


def _compile_selector(document: Document, place: Place, selector: Selector) -> Condition | None:
    for key in document.keys(place):
        # Ignoring an empty `hosts:` or `when:` would widen the rule to everything.
        if key not in _MAY_BE_EMPTY and getattr(selector, key) in (None, "", (), []):
            raise document.error((*place, key), f'"{key}" is empty; give it a value or remove it')
    return _expression(document, (*place, "when"), selector.when, Condition)


def _expression(document: Document, place: Place, source: str, kind: type[X]) -> X | None:
    try:
        return kind(source) if source else None
    except ValueError as error:
        raise document.error(place, f'"{place[-1]}": {error}') from None


def _resolve(document: Document, place: Place, globs: Sequence[str], ids: Collection[str]) -> frozenset[str]:
    """The rule ids that the globs name. A glob that names none is an error."""
    found: set[str] = set()
    for at, glob in enumerate(globs):
        if not (named := _named(glob, ids)):
            message = f'no deny or ask rule here or in the packs has the id "{glob}"{closest(glob, ids)}'
            raise document.error((*place, at), message)
        found.update(named)
    return frozenset(found)


def _named(glob: str, names: Collection[str]) -> list[str]:
    return [glob] if glob in names else [name for name in names if fnmatchcase(name, glob)]


def _not_liftable(name: str) -> str:
    return f'the organisation\'s policy does not list "{name}" as liftable'
