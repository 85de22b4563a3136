"""What a running proxy prints when its policy changes, breaks or is mended."""

import logging
from collections.abc import Mapping

from policy import ConfigError, Policy
from proxy.active_policy.compose import PolicySet

MAX_NAMED = 10  # Rules in one message.

logger = logging.getLogger("callgate")


def announce_broken(in_force: Policy, problem: str) -> None:
    logger.error("policy %s stays in force, as the new one is broken: %s", in_force.revision, problem)


def announce_faults(known: Mapping[str, ConfigError], policy_set: PolicySet) -> None:
    for team, fault in policy_set.faults.items():
        if str(fault) == str(known.get(team)):
            continue
        if team and team not in policy_set.teams:
            logger.error("the team %s is refused until its policy is mended: %s", team, fault)
        else:
            announce_broken(policy_set.teams.get(team, policy_set.organisation), str(fault))
    for team in known.keys() - policy_set.faults.keys():
        logger.info("the policy of %s is mended", f"the team {team}" if team else "the organisation")


def announce_changes(before: PolicySet, after: PolicySet) -> None:
    if (new := after.organisation).revision != before.organisation.revision:
        logger.info("policy %s is now in force%s", new.revision, _dropped(before.organisation, new))
    for name, new in after.teams.items():
        old = before.teams.get(name, new)
        if name not in before.teams or new.text != old.text:
            logger.info("policy %s is now in force for the team %s%s", new.revision, name, _dropped(old, new))


def _dropped(old: Policy, new: Policy) -> str:
    """A file that is cut at the end of a line cannot be told from one whose last rules were removed."""
    before, after = ({rule.id for rule in policy.layers[-1].file.rules} for policy in (old, new))
    gone = sorted(before - after)
    more = f" and {len(gone) - MAX_NAMED} more" if len(gone) > MAX_NAMED else ""
    return f", without the rules {', '.join(gone[:MAX_NAMED])}{more}" if gone else ""
