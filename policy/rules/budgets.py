"""Finds the budgets that hold for a caller, and whose counter each uses. The proxy does the counting.

A budget is an entry of `limits` that counts requests, open requests or tokens, rather than tool calls.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from msgspec import Struct

from policy.actions.json_values import digest
from policy.rules.layer import Layer
from policy.rules.profiles import applies, names_any
from policy.schema.model import CallerProfile, Limit
from policy.types import Mode, Subject


class Budget(Struct, frozen=True, eq=False):
    spec: Limit
    profile: CallerProfile | None
    is_teams_own: bool  # From a lower layer, whose ids another team may use too.
    series: str  # Names its counters. A change of `max`, `mode` or `message` keeps them.

    @property
    def terms(self) -> str:
        spec = self.spec
        unit = spec.count.replace("_", " ").removesuffix("s" if spec.max == 1 else "")
        return f"{int(spec.max):,} {unit} per {spec.per}" + (f" in {spec.window}" if spec.window else "")

    @property
    def is_for_some_subjects(self) -> bool:
        return bool(self.profile and (self.profile.subject or self.profile.group))

    @property
    def ignores_subject(self) -> bool:
        """Whether it holds in the same way whichever subject and groups a caller names."""
        return self.spec.per != "subject" and not self.is_for_some_subjects

    def bounds(self, other: "Budget") -> bool:
        """Whether it caps what a caller gains by naming more subjects under `other`."""
        is_as_strict = self.spec.mode is Mode.ENFORCE or other.spec.mode is Mode.OBSERVE
        return self.ignores_subject and self.spec.count == other.spec.count and is_as_strict

    def may_hold_for(self, team: str | None, agent: str | None = None) -> bool:
        """None stands for any."""
        facts = [(self.profile.team, team), (self.profile.agent, agent)] if self.profile else []
        return all(name is None or names_any(globs, [name]) for globs, name in facts)


class Account(Struct, frozen=True):
    """One counter of a budget. Of team, agent and subject, those that do not tell it apart are None."""

    budget: Budget
    key: str
    team: str | None
    agent: str | None
    subject: str | None


class Budgets:
    def __init__(self, layers: Sequence[Layer]) -> None:
        self.all = tuple(each for depth, layer in enumerate(layers) for each in _in_layer(layer, depth))
        self.accounts = lru_cache(maxsize=16_384)(self._accounts)

    def _accounts(self, agent: str, team: str, subject: Subject) -> tuple[Account, ...]:
        budgets = [b for b in self.all if not b.profile or applies(b.profile, agent, team, subject)]
        accounts = []
        for budget in budgets:
            owner: tuple[str | None, str | None, str | None] = team, agent, None
            if budget.spec.per == "team":
                owner = team, None, None
            elif budget.spec.per == "subject" and subject.verified:
                owner = team if budget.is_teams_own else None, None, subject.id
            # A claimed subject is only its agent's word, so it must neither use up another caller's
            # counter nor bring a fresh one without end.
            elif budget.spec.per == "subject" and any(other.bounds(budget) for other in budgets):
                owner = team, agent, subject.id or None
            accounts.append(Account(budget, digest(budget.series, *owner), *owner))
        return tuple(accounts)


def _in_layer(layer: Layer, depth: int) -> Iterator[Budget]:
    sections = [(None, layer.file.limits), *((profile, profile.limits) for profile in layer.file.profiles)]
    for profile, limits in sections:
        for limit in limits:
            if limit.is_budget:
                series = digest(limit.id, limit.count, limit.per, limit.seconds, bool(depth))
                yield Budget(limit, profile, bool(depth), series)
