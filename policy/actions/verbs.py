"""What the words in the name of a tool or a subcommand say that it does. They are in `data/tools.yaml`."""

import re
from collections.abc import Sequence
from itertools import takewhile

from policy.actions import tables

_TABLE = tables.load("tools.yaml")
_WORD = re.compile(r"[A-Z]++(?![a-z])|[A-Z]?[a-z][a-z0-9]*+")
_PREPOSITIONS = frozenset({"by", "from", "in", "of", "for"})


def _kinds_by_word(section: str) -> dict[str, frozenset[str]]:
    kinds: dict[str, frozenset[str]] = {}
    for kind, words in _TABLE[section].items():
        for word in words.split():
            kinds[word] = kinds.get(word, frozenset()) | {kind}
    return kinds


_NAME_KINDS = _kinds_by_word("words")
ARGUMENT_KINDS = _kinds_by_word("arguments")


def words_in(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name.replace("PowerShell", "Powershell"))]


def kinds_of(*words: str) -> set[str]:
    return {kind for word in words for kind in _NAME_KINDS.get(word, ())}


def deletes_resource(words: Sequence[str]) -> bool:
    """As `drop_table` does, but not `remove_table_row` or `remove_user_from_project`."""
    subject = list(takewhile(lambda word: word not in _PREPOSITIONS, words))
    nouns = [word for word in subject if "delete" not in kinds_of(word)]
    if len(nouns) == len(subject):
        return False
    noun = kinds_of(*nouns[-1:])
    return "resource" in noun or ("maybe-resource" in noun and "destroy" in kinds_of(*subject))
