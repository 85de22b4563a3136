"""What an undescribed tool would delete, reset or change in bulk, by its name and its arguments."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from policy.actions import losses
from policy.actions.http_deletes import are_small_records
from policy.actions.tools.arguments import Arguments, kinds_of_argument
from policy.actions.verbs import kinds_of, words_in

_MANY_ITEMS = 25  # A list of more than this many is a deletion in bulk.
_MAX_OPERATION = 80  # Characters. Longer text is prose.
_MAX_GRAPHQL = 10_000  # Characters of a query in which a deletion is looked for.
_EVERYTHING: tuple[Any, ...] = (None, "", {}, "{}", "*", "%", ".*", "*:*", "1=1", {"match_all": {}})
_HOLD_VERBS = frozenset({"verb", "graphql"})
_ONLY_LOOK = frozenset({"talk", "search", "list"})
_ALL_SWITCHES = ("all", "deleteall", "removeall")
_GRAVE_SWITCHES = frozenset({"destroy", "drop", "wipe", "purge"})


def traits_of(name: Sequence[str], kinds: frozenset[str], arguments: Arguments) -> Iterator[str]:
    """`name` holds the words of the tool's name, and `kinds` their kinds."""
    if "harmful" in kinds:
        yield _named_loss(name, kinds, arguments)
    if "flush" in kinds and "talk" not in kinds:
        yield losses.DELETES
    if "edit" in kinds:
        if kinds & {"many", "sql"} and _selects_all(arguments, is_many={"many", "sql"} <= kinds):
            yield "changes-all"
        if "protection" in losses.noun_kinds(name[-1]):
            yield losses.UNPROTECTS
    if (arguments.switches or arguments.by_kind.keys() & _HOLD_VERBS) and kinds.isdisjoint(_ONLY_LOOK):
        yield from losses_in_arguments(name, arguments)


def losses_in_arguments(name: Sequence[str], arguments: Arguments) -> Iterator[str]:
    """For a verb that stands in an argument, as in `{"operation": "delete", "kind": "Namespace"}`."""
    for operation in arguments.texts("verb"):
        is_name = len(operation) <= _MAX_OPERATION and operation.count(" ") < 2
        if is_name and losses.has_harmful_verb(words := words_in(operation.rpartition("__")[2])):
            yield _operation_loss(name, words, arguments)
    for switch in arguments.switches:
        if len(switch) <= _MAX_OPERATION and _is_destructive_switch(switch):
            yield losses.DELETES
    for query in arguments.texts("graphql"):
        yield losses.loss_in_graphql(query[:_MAX_GRAPHQL])


def _named_loss(name: Sequence[str], kinds: frozenset[str], arguments: Arguments) -> str:
    if "delete" in kinds and "http" in kinds and (routes := _routes(arguments)):
        return "" if are_small_records(routes) else "http-delete"
    if "path" in arguments.by_kind and "all" not in kinds:
        return ""  # A file, or a part of one.
    is_bulk = _selects_all(arguments, is_many={"many", "sql"} <= kinds) or _lists_many(arguments)
    if typed := _typed_nouns(arguments):
        name = [word for word in name if word not in ("resource", "resources", "object")] + typed[-1:]
    return losses.loss_in(name, _implied(arguments), is_bulk=is_bulk, is_service="service" in kinds)


def _operation_loss(name: Sequence[str], words: list[str], arguments: Arguments) -> str:
    if str(arguments.by_name.get("method")).upper() == "DELETE" and (routes := _routes(arguments)):
        return "" if are_small_records(routes) else "http-delete"
    if "path" in arguments.by_kind and "folder" not in kinds_of(*name) and not arguments.texts("noun"):
        return ""
    implied = [*_typed_nouns(arguments), *reversed(name), *_implied(arguments)]
    if "destroy" in words:  # With nothing else to go by, it is Terraform's or Pulumi's.
        implied.append("stack")
    return losses.loss_in(words, implied, is_bulk=_selects_all(arguments) or _lists_many(arguments))


def _routes(arguments: Arguments) -> list[str]:
    paths = (value for name, value in arguments.by_name.items() if name.endswith(("path", "route")))
    return arguments.texts("url") or [path for path in paths if isinstance(path, str)]


def _typed_nouns(arguments: Arguments) -> list[str]:
    """`namespace` for `{"kind": "Namespace"}`."""
    nouns = [word for text in arguments.texts("noun") for word in words_in(text[:_MAX_OPERATION])[-1:]]
    return ["pods" if noun == "pod" else noun for noun in nouns]  # A cluster makes its pods again.


def _implied(arguments: Arguments) -> list[str]:
    """The nouns in the arguments' names, the smallest first: `{"bucket", "key"}` names one key."""
    nouns = [word for name in arguments.names for word in words_in(name[:_MAX_OPERATION])]
    if not {"ids", "filter", "query", "where"}.isdisjoint(arguments.by_name):
        nouns.insert(0, "record")
    return sorted(nouns, key=lambda noun: losses.noun_kinds(noun).isdisjoint(("record", "disposable")))


def _selects_all(arguments: Arguments, *, is_many: bool = False) -> bool:
    """With `is_many`, the tool is one that takes all records if it is given no filter."""
    given = [value for name, value in arguments.by_name.items() if "selector" in kinds_of_argument(name)]
    if isinstance(body := arguments.by_name.get("body"), dict) and "query" in body:
        given.append(body["query"])
    if arguments.has_switch(*_ALL_SWITCHES):
        return True
    if any(value and _names_records(name, value) for name, value in arguments.by_name.items()):
        return False
    return all(each in _EVERYTHING for each in given) if given else is_many


def _names_records(name: str, value: object) -> bool:
    return name in ("id", "key") or (isinstance(value, list) and name != "update")


def _lists_many(arguments: Arguments) -> bool:
    return any(isinstance(value, list) and len(value) > _MANY_ITEMS for value in arguments.by_name.values())


@lru_cache(maxsize=1024)
def _is_destructive_switch(name: str) -> bool:
    """As `dropTarget` and `remove_volumes` are. A merge's `delete_branch` loses nothing."""
    words = [word for word in words_in(name) if "filler" not in kinds_of(word)]
    if words and words[0] in _GRAVE_SWITCHES and words[1:] in ([], ["target"], ["existing"]):
        return True
    return "branch" not in words and bool(losses.loss_in(words))
