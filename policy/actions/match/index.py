"""Finds the rules that match a step by look-up, so that their number hardly matters."""

from collections.abc import Callable, Sequence
from itertools import chain
from operator import attrgetter

from msgspec import Struct

from policy.actions import sql
from policy.actions.match import names
from policy.actions.match.commands import CommandLookup
from policy.actions.match.keys import PATH_KEYS, ActionMatch
from policy.actions.match.lookups import NO_RULES, HostLookup, Lookup, PathLookup, Rules, WordLookup
from policy.actions.step import Step

_MEMO_SIZE = 4096
_MAX_MEMOISED = 512  # Characters in the paths, hosts and traits of one step.
_WORD_KEYS = ("command", "options", *names.VALUES)
# The fields of a step that the keys outside `_WORD_KEYS` read.
_effects = attrgetter("reads", "shows", "sends", "uses", "writes", "deletes", "hosts", "sql", "traits")
_Met = tuple[dict[str, Rules], Rules]  # The rules that each key matches, and those whose first key matches.


class _Rule(Struct, frozen=True):
    keys: tuple[str, ...]
    exceptions: tuple[int, ...]


def _lookup_for(key: str) -> Lookup:
    if key in PATH_KEYS:
        return PathLookup()
    if key in names.TABLE_KEYS:
        return names.TableLookup()
    if key in names.VALUES:
        return names.RecipientLookup() if key == "recipients" else names.OutsiderLookup()
    return HostLookup() if key == "hosts" else WordLookup()


class _Key:
    """One key, across all the rules that have it."""

    def __init__(self, name: str) -> None:
        field = attrgetter("program" if name == "command" else name)
        self.values: Callable[[Step], Sequence[str]] = names.VALUES.get(name, field)
        self.first_key_of: set[int] = set()  # The rules for which this is the first key.
        self.name = name
        self._commands = CommandLookup()
        self._lookup = _lookup_for(name)
        self._strict: set[int] = set()  # The rules that all of a step's values must meet.

    def add(self, pattern: str, rule: int, *, is_strict: bool) -> None:
        if self.name == "command":
            self._commands.add(pattern, rule, is_strict=is_strict)
            return
        if is_strict and self.name not in ("traits", "options"):
            self._strict.add(rule)
        for each in sql.covered_by(pattern.lower(), is_strict) if self.name == "sql" else [pattern]:
            self._lookup.add(each, rule)

    def met_by(self, step: Step) -> Rules:
        if self.name == "command":
            return self._commands.find(step)
        rules = NO_RULES
        values = self.values(step)
        for value in values:
            if found := self._lookup.find(value, step, surely=False):
                rules = rules | found
        if rules and (doubted := rules & self._strict):
            sure = doubted
            for value in values:
                sure = sure & self._lookup.find(value, step, surely=True)
            rules = rules - (doubted - sure)
        return rules


class ActionIndex:
    def __init__(self, entries: Sequence[tuple[ActionMatch, bool]]) -> None:
        """Each entry is a match and whether it is strict, as an `allow` rule must be.

        A strict key has to hold for every path, host or SQL operation of a step; otherwise one is enough.
        """
        self._keys: dict[str, _Key] = {}
        self._rules: list[_Rule] = []
        self._positions: dict[int, int] = {}
        for position, (match, is_strict) in enumerate(entries):
            rule = self._add(match, is_strict)
            self._positions[rule] = position
            self._keys[self._rules[rule].keys[0]].first_key_of.add(rule)
        self._word_keys = [key for key in self._keys.values() if key.first_key_of and key.name in _WORD_KEYS]
        self._effect_keys = [
            key for key in self._keys.values() if key.first_key_of and key.name not in _WORD_KEYS
        ]
        self._none_met = {key.name: NO_RULES for key in self._effect_keys}
        self._memo: dict[object, _Met] = {}

    def _add(self, match: ActionMatch, is_strict: bool) -> int:
        exceptions = tuple(self._add(exception, not is_strict) for exception in match.exceptions)
        rule, conditions = len(self._rules), match.conditions()
        self._rules.append(_Rule(tuple(conditions), exceptions))
        for name, patterns in conditions.items():
            key = self._keys.get(name) or self._keys.setdefault(name, _Key(name))
            for pattern in patterns:
                key.add(pattern, rule, is_strict=is_strict)
        return rule

    def matching(self, step: Step) -> list[int]:
        """The positions of the entries that match, in order."""
        facts = _effects(step), step.resolver.workspace, step.resolver.own_paths
        met, candidates = self._memo.get(facts) or self._meet_effects(step, facts)
        for key in self._word_keys:
            if rules := key.met_by(step):
                met, candidates = {**met, key.name: rules}, candidates | (rules & key.first_key_of)
        if not candidates:
            return []
        met = met.copy()
        return sorted(self._positions[rule] for rule in candidates if self._holds(rule, step, met))

    def _meet_effects(self, step: Step, facts: object) -> _Met:
        """Agents touch the same few paths all day, so the answer is kept."""
        met = self._none_met.copy()
        candidates = NO_RULES
        for key in self._effect_keys:
            if key.values(step) and (rules := key.met_by(step)):
                met[key.name] = rules
                candidates = candidates | (rules & key.first_key_of)
        if len("".join(chain(*_effects(step)))) <= _MAX_MEMOISED:
            if len(self._memo) >= _MEMO_SIZE:
                self._memo = {}
            self._memo[facts] = met, candidates
        return met, candidates

    def _holds(self, rule: int, step: Step, met: dict[str, Rules]) -> bool:
        for name in self._rules[rule].keys:
            if name not in met:
                met[name] = self._keys[name].met_by(step)
            if rule not in met[name]:
                return False
        return not any(self._holds(exception, step, met) for exception in self._rules[rule].exceptions)
