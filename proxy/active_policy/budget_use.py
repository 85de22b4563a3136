"""Use against budget, for people: the store's counts beside the budgets that are in force."""

from collections.abc import Collection

from msgspec import Struct

from policy.rules.budgets import Budget
from policy.types import Context, Mode
from proxy.active_policy.manager import PolicyManager
from proxy.store import Store
from proxy.store.budgets import Use


class Standing(Struct):
    """One account of a budget. Of team, agent and subject, those that do not tell it apart are None."""

    budget: Budget
    team: str | None = None
    agent: str | None = None
    subject: str | None = None
    used: int = 0
    mode: Mode = Mode.ENFORCE

    @property
    def share(self) -> float:
        return self.used / self.budget.spec.max if self.budget.spec.max else 1


async def standings(
    policies: PolicyManager, store: Store, teams: Collection[str] | None = None
) -> list[Standing]:
    """The fullest first. A budget that nobody has used is listed once. `teams` leaves out all others' use."""
    uses: dict[str, list[Use]] = {}
    found: list[Standing] = []
    # A team's own budgets come from its own file. Any other team has those of `current`.
    with_files = [team for team in policies.team_files if not policies.is_refused(team)]
    sources = [(None, budget) for budget in policies.current.budgets.all] + [
        (team, budget)
        for team in with_files
        for budget in policies.of_team(team).budgets.all
        if budget.is_teams_own and (teams is None or team in teams)
    ]
    for team, budget in sources:
        if budget.series not in uses:
            uses[budget.series] = await store.budgets.uses(budget.series, budget.spec.seconds)
        used = [
            Standing(budget, use.team, use.agent, use.subject, use.amount)
            for use in uses[budget.series]
            if (team is None or use.team == team)
            and (teams is None or use.team in teams)
            and budget.may_hold_for(use.team, use.agent)
        ]
        if used or teams is None or any(map(budget.may_hold_for, teams)):
            found += used or [Standing(budget, team)]
    for each in found:
        caller = Context(agent=each.agent or "", team=each.team or "")
        caller_mode = None if policies.is_refused(caller.team) else policies.of_caller(caller)[1]
        each.mode = Mode.OBSERVE if Mode.OBSERVE in (caller_mode, each.budget.spec.mode) else Mode.ENFORCE
    return sorted(
        found, key=lambda each: (-each.share, each.budget.spec.id, each.team or "", each.agent or "")
    )
