"""Reads a verb and its object, in the name of a tool, an operation or a subcommand, for lasting loss.

`delete` is harmless on a comment and grave on a database; `reset` is harmless on a form and grave on a
branch. The classes of verbs and nouns are in `data/tools.yaml`.
"""

import re
from collections.abc import Sequence
from itertools import takewhile

from policy.actions.verbs import kinds_of, words_in

DELETES = "deletes-resource"
UNPROTECTS = "lifts-protection"

_PREPOSITIONS = frozenset({"by", "from", "in", "of", "for", "to", "with", "on"})
_HARMFUL_VERBS = frozenset({"delete", "empty", "reimage", "restore", "disable"})
# Before a harmful verb, one of these makes it a noun: `list_trash`, `create_drop_zone`.
_OTHER_VERBS = frozenset({"read", "list", "search", "write", "other-verb"})
_RESOURCES = frozenset({"resource", "store", "machine"})
_NOUNS = _RESOURCES | {"maybe-resource", "record", "disposable", "protection"}
_MUTATION = re.compile(r"\bmutation\b")
_FIELD = re.compile(r"\b([a-z]\w{3,60}+)\s*+\(")


def noun_kinds(noun: str) -> set[str]:
    singulars = (noun, noun.removesuffix("s"), noun.removesuffix("es"), noun.removesuffix("ies") + "y")
    return kinds_of(*singulars) & _NOUNS


def has_harmful_verb(words: Sequence[str]) -> bool:
    return _verb_in(words) is not None


def _verb_in(words: Sequence[str]) -> int | None:
    kinds = [kinds_of(word) for word in words]
    at = next((at for at, kind in enumerate(kinds) if kind & _HARMFUL_VERBS), None)
    if at is None or any("discuss" in kind for kind in kinds):
        return None
    return None if any(kind & _OTHER_VERBS for kind in kinds[:at]) else at


def loss_in(
    words: Sequence[str], implied: Sequence[str] = (), *, is_bulk: bool = False, is_service: bool = False
) -> str:
    """The trait for what the words say, or nothing.

    `implied` are the nouns to try if the words have no object. `is_bulk` says that all records are meant.
    With `is_service`, a grave verb counts on any noun that is not known to be small.
    """
    if (at := _verb_in(words)) is None:
        return ""
    verb = kinds_of(words[at])
    is_bulk = is_bulk or "all" in kinds_of(*words)
    noun = _object_of(words, at)
    if not (kinds := noun_kinds(noun)) and (not noun or "placeholder" in kinds_of(noun)):
        noun = next(filter(noun_kinds, implied), "")
        kinds = noun_kinds(noun)
    elif not kinds and noun in words[:at] and any("record" in noun_kinds(each) for each in implied):
        kinds = {"record"}  # The word was a product's name, as in `kv_delete` with a `key`.
    if "protection" in kinds:
        return UNPROTECTS if verb & {"delete", "disable"} else ""
    if "disposable" in kinds:
        return ""
    if "delete" in verb:
        is_doubtful = "maybe-resource" in kinds or (
            is_service and "final" in verb and bool(noun) and not kinds
        )
        is_lost = is_bulk or ("detach" not in verb if is_doubtful else bool(kinds & _RESOURCES))
    elif "empty" in verb:
        is_lost = "store" in kinds or (is_bulk and "record" in kinds) or "factory" in words
    else:
        is_lost = ("reimage" in verb and "machine" in kinds) or ("restore" in verb and "store" in kinds)
    return DELETES if is_lost else ""


def _object_of(words: Sequence[str], verb: int) -> str:
    """`row` in `remove_table_row`, `user` in `remove_user_from_project`, `bucket` in `r2_bucket_delete`."""
    after = takewhile(lambda word: word not in _PREPOSITIONS, words[verb + 1 :])
    nouns = [word for word in (*words[:verb], *after) if not kinds_of(word) & {"all", "many", "filler"}]
    if nouns[-1:] in (["key"], ["keys"]) and "credential" in kinds_of(*nouns[-2:]):
        return "secret"
    if len(nouns) > 1 and "record" in noun_kinds(nouns[-1]) and "disposable" in noun_kinds(nouns[-2]):
        return nouns[-2]  # As in `cart_items` and `cache_entries`.
    return nouns[-1] if nouns else ""


def loss_in_graphql(text: str) -> str:
    mutation = _MUTATION.search(text)
    fields = dict.fromkeys(_FIELD.findall(text, mutation.end())) if mutation else ()
    return next(filter(None, (loss_in(words_in(field)) for field in fields)), "")
