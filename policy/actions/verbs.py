"""What the words in the name of a tool or a subcommand say that it does. They are in `data/tools.yaml`."""

import re

from policy.actions import tables

_TABLE = tables.load("tools.yaml")
_WORD = re.compile(r"[A-Z]++(?![a-z])|[A-Z]?[a-z][a-z0-9]*+")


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
