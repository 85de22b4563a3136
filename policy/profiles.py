"""Which profiles apply to a caller, and the mode and workspace that they come to."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from policy.language import CallerProfile
from policy.types import Mode, Profile, Subject


def applies(profile: CallerProfile, agent: str, team: str, subject: Subject) -> bool:
    facts = (
        (profile.agent, [agent]),
        (profile.team, [team]),
        (profile.subject, [subject.id]),
        (profile.group, subject.groups),
    )
    return all(
        not globs or any(fnmatchcase(name, glob) for glob in globs for name in names)
        for globs, names in facts
    )


def combine(by_layer: Sequence[Sequence[CallerProfile]], subject: Subject) -> Profile:
    """`observe` and a workspace loosen, so they come only from the top layer, and never from a mere claim."""
    trusted = [each for each in by_layer[0] if subject.verified or not (each.subject or each.group)]
    workspace = next((each.workspace for each in trusted if each.workspace), None)
    if any(each.mode is Mode.ENFORCE for profiles in by_layer for each in profiles):
        return Profile(Mode.ENFORCE, workspace)
    return Profile(next((each.mode for each in trusted if each.mode), None), workspace)
