"""One policy file, checked and compiled, and the built-in packs that it lists."""

from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import TypeVar

from msgspec import Struct

from policy.conditions import Condition, Expression
from policy.flow import LabelEntry
from policy.language import DEFAULT_DENY, Labelling, Limit, PackFile, PolicyFile, Rule, Selector
from policy.limits import LimitEntry
from policy.matcher import Entry
from policy.rulebook import RuleEntry
from policy.types import Verdict
from policy.yamlfile import Document, Place, closest

X = TypeVar("X", bound=Expression)

PACKS = Path(__file__).with_name("packs")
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


def with_included(names: Iterable[str]) -> list[str]:
    """The packs and all that they include, each once."""
    return list(
        dict.fromkeys(each for name in names for each in (name, *with_included(pack(name).file.include)))
    )


@cache
def _default_labels() -> tuple[LabelEntry, ...]:
    document = Document.read(Path(__file__).with_name("labels.yaml"))
    return _compile_labels(document, document.convert(tuple[Labelling, ...], ("labels",)))


class Layer:
    """Raises ConfigError for the first fault. `above` holds the layers whose `liftable` rules it may lift."""

    def __init__(self, document: Document, above: Sequence["Layer"] = ()) -> None:
        self.document, self.above = document, above
        self.file = file = document.convert(PolicyFile)
        self.packs = self._packs(("default",) if file.packs is None else file.packs, ("packs",))
        self.profile_packs = [
            self._packs(profile.packs, ("profiles", at, "packs")) for at, profile in enumerate(file.profiles)
        ]
        every_pack = dict.fromkeys(name for names in (self.packs, *self.profile_packs) for name in names)
        self.pack_rules = [entry for name in every_pack for entry in pack(name).rules]
        self._check_ids_differ()

        stopping = [*file.rules, *(entry.spec for entry in self.pack_rules)]
        self.stopping_ids = {rule.id for rule in stopping if rule.effect is not Verdict.ALLOW}
        self.stopping_ids.add(DEFAULT_DENY)
        known = self.stopping_ids.union(*(layer.stopping_ids for layer in above))
        self.rules = _compile_rules(document, file.rules, known, own=True)
        self.observed = _resolve(document, ("observe",), file.observe, self.stopping_ids)
        self.liftable = _resolve(document, ("liftable",), file.liftable, self.stopping_ids)
        self._check_lifts()

        self.labels = _compile_labels(document, file.labels)
        self._check_labels()
        self.limits = self._limits(file.limits, ("limits",))
        self.profile_limits = [
            self._limits(profile.limits, ("profiles", at, "limits"))
            for at, profile in enumerate(file.profiles)
        ]

    @property
    def rereads_arguments(self) -> bool:
        limits = [entry for entries in (self.limits, *self.profile_limits) for entry in entries]
        per_step: list[Entry] = [entry for entry in (*self.rules, *limits) if entry.reads_step]
        per_step += [*self.labels, *(entry for entry in limits if entry.spec.has_action_keys)]
        return any(entry.condition and "args" in entry.condition.variables for entry in per_step)

    def all_labels(self, above: Sequence["Layer"]) -> list[LabelEntry]:
        return [*_default_labels(), *(entry for layer in (*above, self) for entry in layer.labels)]

    def _packs(self, names: Sequence[str], place: Place) -> list[str]:
        known = pack_names() if names else []
        for at, name in enumerate(names):
            if name.lower() not in known:
                raise self.document.error((*place, at), f'there is no pack "{name}"{closest(name, known)}')
        return with_included(name.lower() for name in names)

    def _check_ids_differ(self) -> None:
        taken = {entry.spec.id: entry.document.name for entry in self.pack_rules} | {DEFAULT_DENY: "callgate"}
        sections: dict[Place, Sequence[Rule | Limit]] = {
            ("rules",): self.file.rules,
            ("limits",): self.file.limits,
        }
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
        own = {rule.id for rule in self.file.rules} if self.file.packs is None else self.stopping_ids
        for entry in self.rules:
            if entry.lifts and entry.lifts <= fixed - own:
                message = f'the organisation\'s policy does not list "{min(entry.lifts)}" as liftable'
                raise self.document.error((*entry.place, "overrides"), message)

    def _check_labels(self) -> None:
        used: list[tuple[Place, str]] = [
            (("labels", at, "remove"), label)
            for at, each in enumerate(self.file.labels)
            for label in each.remove
        ]
        for entry in self.rules:
            used += [
                ((*entry.place, key), label)
                for key in ("label", "after")
                for label in getattr(entry.spec, key)
            ]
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
            opens=own and rule.effect is not Verdict.DENY,
        )
        for at, rule in enumerate(rules)
    )


def _compile_labels(document: Document, labels: Sequence[Labelling]) -> tuple[LabelEntry, ...]:
    return tuple(
        LabelEntry(
            spec=each, condition=_compile_selector(document, ("labels", at), each), permits=bool(each.remove)
        )
        for at, each in enumerate(labels)
    )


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
    """The rule ids that the globs name. One that names none is a mistake."""
    found: set[str] = set()
    for at, glob in enumerate(globs):
        if not (named := [glob] if glob in ids else [name for name in ids if fnmatchcase(name, glob)]):
            message = f'no deny or ask rule here or in the packs has the id "{glob}"{closest(glob, ids)}'
            raise document.error((*place, at), message)
        found.update(named)
    return frozenset(found)
