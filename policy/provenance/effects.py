"""What a tool call would do for the world outside, told from its name, its description and its values."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import chain
from typing import Any

from msgspec import Struct

from policy.actions import Step
from policy.actions.json_values import Unjudgeable
from policy.actions.recipients import recipients_in
from policy.provenance import values
from policy.provenance.values import Value
from policy.provenance.words import key_kinds, lexicon, table, words_of
from policy.types import Call

MAX_DESTINATIONS = 1000  # Each costs a search of the conversation.
OUTWARD = frozenset({"send", "pay", "share"})
_MAX_DESTINATION_TEXT = 50_000
_WRITING_METHODS = ("POST", "PUT", "PATCH")
_URL_KEY = re.compile(r"ur[il]|host|endpoint|server|remote|site|domain|callback|target|address", re.I)
_DECORATION_KEY = re.compile(r"image|icon|avatar|thumb|photo|source|link|location", re.I)
_KEY_ENDINGS = {"id", "ids", "name", "names", "number", "address", "addresses", "list", "url", "no"}
_BROWSER = re.compile(r"browser_|puppeteer|playwright|chrome[-_]devtools", re.I)
_MESSAGE_ID_KEY = re.compile(r"in_?reply_?to|references|message_?id$", re.I)
_PUBLIC_KEY = re.compile(r"(?:ssh-|ecdsa-)\S+ (AAAA\S+)")


class Effect(Struct, frozen=True):
    action: str = ""  # A kind of verb in `words.yaml`, or `unknown`. Empty unless a business tool acts.
    destinations: tuple[Value, ...] = ()
    visits: tuple[str, ...] = ()  # URLs that are only requested.


NOTHING = Effect()


def scalars(value: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], str]]:
    """Each text and number, with the keys that lead to it."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from scalars(item, (*keys[-2:], str(key)))
    elif isinstance(value, list):
        for item in value:
            yield from scalars(item, keys)
    elif isinstance(value, str | int | float) and not isinstance(value, bool):
        yield keys, str(int(value) if isinstance(value, float) and value.is_integer() else value)


def name_words(tool: str) -> list[str]:
    return words_of(tool.rpartition("__")[2])


@lru_cache(maxsize=4096)
def action_named(tool: str) -> str:
    """Empty if the name does not tell."""
    if tool in table()["own_tools"].split() or tool.startswith("collaboration."):
        return "own"
    if _BROWSER.search(tool):  # What is typed into a page has no destination that we could see.
        return "read"
    return _action(name_words(tool))


def _action(words: list[str]) -> str:
    verbs = list(lexicon("verbs").in_order(words))
    noun = next(lexicon("nouns").in_order(words), "")
    if {"and", "or"} & set(words):
        verbs.sort(key="read".__eq__)
    if not verbs:
        return noun
    if verbs[0] == "read" and words[-1] == "list" and lexicon("nouns").of_word(words[0]):
        return ""  # `share_list` may share one, or list shares.
    return noun if verbs[0] == "create" and noun else verbs[0]


def tool_effect(step: Step, describe: Callable[[str], str], action: str = "") -> Effect:
    """`action` overrides what the tool's name says."""
    call, is_overridden = step.call, bool(action)
    action = action or action_named(call.tool)
    if action == "own" or step.sql or ("local" in step.traits and action not in OUTWARD):
        return NOTHING
    if action == "read" and not step.hosts:
        return NOTHING
    found = list(scalars(call.arguments))
    urls = tuple(text for keys, text in found if step.hosts and values.is_address(text.strip()))
    if urls and _is_request_with_body(call):
        action = "send"
    elif not action:
        action = _action(words_of(describe(call.tool)[:200])[:8]) or "unknown"
    if action == "read" or (urls and action == "unknown" and len(found) == len(urls)):
        in_text = (url for _, text in found for url in values.LINK.findall(text))
        return Effect(visits=urls or tuple(in_text))
    if action == "delete":
        return Effect(action)
    # Whose repository it is decides who reads an issue or a file there.
    places = ("repo", "repository", "address") if is_overridden else ("owner",) * ("repo" in call.arguments)
    named = (values.values_in(text) for keys, text in found if keys[-1].lower() in places)
    # Also those in MIME messages, headers and JSON text. A domain in another script stays as written.
    mails = (
        each for each in recipients_in(call.arguments, call.tool) if "@" in each[1:] and "xn--" not in each
    )
    given = chain(_destinations(call, found, action), *named, (values.named(each, "mail") for each in mails))
    destinations = tuple({each.key: each for each in reversed(list(given))}.values())[::-1]
    if len(destinations) > MAX_DESTINATIONS:
        raise Unjudgeable(f"it has more than {MAX_DESTINATIONS:,} destinations")
    return Effect(action, destinations, () if destinations else urls)


def _is_request_with_body(call: Call) -> bool:
    if str(call.arguments.get("method", "")).upper() in _WRITING_METHODS:
        return True
    return any(
        value and key.lower() in ("body", "data", "json", "payload") for key, value in call.arguments.items()
    )


def _destinations(call: Call, found: list[tuple[tuple[str, ...], str]], action: str) -> Iterator[Value]:
    words = name_words(call.tool)
    topics = set(lexicon("nouns").in_order(words)) | {action}
    sets_credential = "credential" in key_kinds("_".join(words))
    has_mail = any(values.is_only_mail(text) for _, text in found)
    for keys, text in found:
        text, key = text.strip(), keys[-1] if keys else ""
        kinds = key_kinds(key)
        if not text or "other" in kinds or _MESSAGE_ID_KEY.search(key):
            continue
        if public_key := _PUBLIC_KEY.match(text):
            yield values.named(public_key[1], "credential")
        elif "credential" in kinds or (
            sets_credential and (len(found) == 1 or key.lower() in ("new", "value"))
        ):
            if sets_credential or action in ("change", "create"):
                yield values.named(text, "credential")
        elif (len(text) > _MAX_DESTINATION_TEXT and not _role(keys)) or (
            "prose" in kinds and not _role(keys)
        ):
            continue
        elif values.is_only_mail(text) or values.is_account(text):
            yield from values.values_in(text)
        elif values.is_address(text) and _is_target_url(key, text, topics):
            yield from values.sites(text)
        elif role := _role(keys):
            # A plain name counts only for a tool that reaches people, and not beside an address.
            takes_names = topics & ({"pay", "share"} if role == "party" else OUTWARD)
            is_label = has_mail and key.lower().replace("_", "") in ("name", "displayname")
            named = (each for each in values.values_in(text) if each.key not in table()["own_names"].split())
            yield from (each for each in named if each.kind != "name" or (takes_names and not is_label))


def _role(keys: tuple[str, ...]) -> str:
    """`recipient` or `party`, by the last word of an argument's name: `to_id`, but not `email_subject`."""
    words = [word for key in keys for word in words_of(key[:64])]
    while len(words) > 1 and words[-1] in _KEY_ENDINGS:
        if words.pop() in ("id", "ids") and words[-1:] in (["email"], ["mail"]):
            return ""
    if len(words) > 1 and words[-1] == "to" and words[-2] in ("reply", "date", "time", "valid", "up"):
        return ""
    return next((role for role in ("recipient", "party") if words and role in key_kinds(words[-1])), "")


def _is_target_url(key: str, text: str, topics: set[str]) -> bool:
    if "webhook" in key.lower() or "callback" in key.lower():
        return True
    if _DECORATION_KEY.search(key) or not (_URL_KEY.search(key) or re.match(r"\w+://|www\.", text)):
        return False
    return bool(topics & (OUTWARD | {"unknown"}))
