"""Compiles the organisation's text and the teams' into the policies that judge calls."""

import json
from collections.abc import Iterable, Mapping

from msgspec import Struct

from policy import ConfigError, Policy, parse
from proxy.active_policy.agent_controls import globs_meant
from proxy.active_policy.source import Text

BLOCKED_TOOLS = "the agent's blocked tools"


class PolicySet(Struct, frozen=True):
    organisation: Policy
    teams: Mapping[str, Policy] = {}  # Each has the organisation's layer first.
    is_fallback: bool = False  # `organisation` is the default, because the real text has never loaded.
    faults: Mapping[str, ConfigError] = {}  # Why a newer text is not in force, by team. "" is no team.


def compiled(
    source: Text, above: Policy | None = None, *, vouched_by: Iterable[Policy] | None = None
) -> Policy:
    """Compiles a text, or raises ConfigError. Give `vouched_by` if it is not from this machine's disk.

    The text may then load code, or send text to an address, only as a policy in `vouched_by` does.
    """
    policy = parse(source.text, source.name, above)
    if policy.processors:
        from proxy.processors.loading import check_remote, processors_of

        if vouched_by is not None:
            check_remote(policy, vouched_by)
        processors_of(policy)
    return policy


def non_empty(policy: Policy) -> Policy:
    """Raises ConfigError for an empty file, which is more often an accident than a wish for defaults."""
    document = policy.layers[-1].document
    if not document.keys(()):
        raise ConfigError('is empty; for no rules of its own, write "version: 1"', document.name)
    return policy


def text_of(policy: Policy) -> Text:
    document = policy.layers[-1].document
    return Text(document.text, document.name)


def team_policy(organisation: Policy, source: Text, known: Policy | None) -> Policy:
    """Compiles a team's policy, or reuses `known` if neither text has changed. Raises ConfigError."""
    if known and known.layers[-1].above == organisation.layers and text_of(known) == source:
        return known
    return non_empty(compiled(source, organisation))


def carried_over(team: Policy, organisation: Policy) -> Policy:
    """A team's last good rules on a new `organisation`, so that a broken team file blocks no update."""
    try:
        return compiled(text_of(team), organisation)
    except ConfigError:
        # The team lifts a rule that is no longer liftable. Its old layer is kept, and lifts nothing.
        return Policy((*organisation.layers, team.layers[-1]))


def without_tools(policy: Policy, tools: tuple[str, ...]) -> Policy:
    tools = tuple(glob for typed in tools for glob in globs_meant(typed))  # Older stores hold them as typed.
    if not tools:
        return policy
    text = json.dumps({"profiles": [{"agent": "*", "block_tools": tools}]}, ensure_ascii=False)
    return policy.tightened_by(parse(text, BLOCKED_TOOLS))
