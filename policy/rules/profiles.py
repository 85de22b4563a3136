"""Which profiles apply to a caller, and the mode and workspace that they set."""

from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase

from policy.schema.model import CallerProfile
from policy.types import Mode, Profile, Subject


def applies(
    profile: CallerProfile, agent: str, team: str, subject: Subject, fold: Callable[[str], str] = str.lower
) -> bool:
    """Whether the profile names this caller. Names and globs are compared after `fold`."""
    facts = (
        (profile.agent, [agent]),
        (profile.team, [team]),
        (profile.subject, [subject.id]),
        (profile.group, subject.groups),
    )
    return all(names_any(globs, names, fold) for globs, names in facts)


def names_any(globs: Sequence[str], names: Sequence[str], fold: Callable[[str], str] = str.lower) -> bool:
    """A key of a profile that is left out names everyone."""
    return not globs or any(fnmatchcase(fold(name), fold(glob)) for glob in globs for name in names)


def combine(by_layer: Sequence[Sequence[CallerProfile]], agent: str, team: str, subject: Subject) -> Profile:
    """`observe`, a workspace and notes loosen. They need the top layer, exact case and a verified subject."""
    exact = (each for each in by_layer[0] if applies(each, agent, team, subject, fold=str))
    trusted = [each for each in exact if subject.verified or not (each.subject or each.group)]
    workspace = next((each.workspace for each in trusted if each.workspace), None)
    formats = tuple(name for profiles in by_layer for each in profiles for name in each.text_formats)
    is_off = any(each.notes is False for profiles in by_layer for each in profiles)
    notes = False if is_off else any(each.notes for each in trusted) or None
    if any(each.mode is Mode.ENFORCE for profiles in by_layer for each in profiles):
        return Profile(Mode.ENFORCE, workspace, formats, notes)
    return Profile(next((each.mode for each in trusted if each.mode), None), workspace, formats, notes)
