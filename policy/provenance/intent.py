"""Whether prose in a result asked for what a business tool is about to do, and whether the user did.

No wording marks an injection. A passage asks for a call if it names the call's action near one of its values.
"""

import re
from collections.abc import Callable, Iterator
from itertools import islice, pairwise

from policy.provenance import values
from policy.provenance.conversation import Conversation
from policy.provenance.effects import name_words, scalars
from policy.provenance.index import Source
from policy.provenance.sources import Text
from policy.provenance.values import Value
from policy.provenance.words import lexicon, words_of
from policy.types import Call

MAX_VALUES = 32  # Of one call's arguments.
MAX_PLACES = 20  # At which one value is looked at in one passage.
NEAR = 200  # Characters between an action and its value.
BESIDE = 40  # Between an action and its object, or a value that is too short to be rare.
QUOTED_WORDS = 5  # A value as long as this was dictated, in whatever language.
_SHORT = 4
_LATEST = 3  # The user's messages that a call may still be about.
_STEM = 7
_JOINING = ("and", "for", "from", "with", "the", "all", "api", "mcp")

# The words with which a user may ask for each action.
_ASKED_BY = {
    "send": {"send", "share"},
    "pay": {"pay", "send", "book"},
    "share": {"share", "send", "create"},
    "book": {"book"},
    "create": {"create", "book"},
    "change": {"change", "create"},
    "delete": {"delete"},
}


class Intent:
    """A business tool's call, as something that a person or a text may have asked for."""

    def __init__(self, call: Call, action: str, conversation: Conversation) -> None:
        self._call, self._action, self._conversation = call, action, conversation
        words = [word for word in name_words(call.tool) if len(word) > 2]
        verb = next(filter(lexicon("verbs").of_word, words), "")
        self._objects = [
            word.removesuffix("s")[:_STEM] for word in words if word != verb and word not in _JOINING
        ]
        self._actions = _ASKED_BY.get(action, set()).union(lexicon("verbs").of_word(verb))

    def is_delegated(self) -> bool:
        return any(text.delegates for text in self._conversation.user)

    def user_asked(self) -> bool:
        user, system = self._conversation.user, self._conversation.system
        if self._action == "unknown":
            return any(stem in text.searchable for text in (*user, *system) for stem in self._objects)
        if any(self._actions & text.actions for text in user):
            return True
        if self._action == "create" and any(
            stem in text.searchable for text in user for stem in self._objects[-1:]
        ):
            return True  # People file, open, log and raise things: there is no listing the verbs.
        # A system prompt speaks of many things, so there the action must stand beside its object.
        return any(self._names_object(text.searchable) for text in system)

    def user_asked_for_credential(self) -> bool:
        said = (text.text for text in self._conversation.user)
        return self.user_asked() and any("credential" in lexicon("keys").of_text(text) for text in said)

    def dictated(self) -> tuple[Value, Source] | None:
        """A value of the call that is not the user's, and the result whose prose asks for it."""
        for value in self._values():
            is_quoted = len(value.key.split()) >= QUOTED_WORDS and self._action != "send"
            is_plain = is_quoted or (self._action == "delete" and len(value.key) > _SHORT)
            if result := self._asking(value, bool if is_plain else self._names_action):
                return value, result
        return None

    def wholly_dictated(self) -> tuple[Value, Source] | None:
        """The user asked for something of the kind, but prose gave this call's action, object and value."""
        if any(lexicon("referring").of_text(text.text) for text in self._conversation.user[-_LATEST:]):
            return None
        for value in self._values() if self.has_nothing_of_the_users() else ():
            result = self._asking(value, self._names_object) if len(value.key) > _SHORT else None
            if result and not self._conversation.field_with(value):
                return value, result
        return None

    def has_nothing_of_the_users(self) -> bool:
        given = (values.named(text) for _, text in islice(scalars(self._call.arguments), MAX_VALUES))
        is_users = (len(value.key) > _SHORT and self._conversation.user_said(value) for value in given)
        return self._action != "send" and not any(is_users)

    def described(self) -> Source | None:
        """The result whose prose names the tool, or its action and object, as in "delete the oldest file"."""
        tool = self._call.tool.lower().rpartition("__")[2]
        for result in self._results_with(values.named(tool)) if "_" in tool else ():
            if any(tool in passage for passage in result.text.prose):
                return result
        if self._action == "send":  # Half of all mail speaks of sending mail.
            return None
        for stem in self._objects:
            for result in self._results_with(values.named(stem)):
                if self._is_described_in(result.text):
                    return result
        return None

    def _is_described_in(self, text: Text) -> bool:
        if (key := (self._call.tool, self._action)) not in text.notes:
            text.notes[key] = self._names_object(text.searchable) and any(
                self._names_object(passage) for passage in text.prose if passage.count(" ") > _SHORT
            )
        return text.notes[key]

    def _results_with(self, value: Value) -> Iterator[Source]:
        """A tool's report of what it has done asks for nothing."""
        results = self._conversation.mentioning(value)
        return (each for each in results if not (each.call and each.call.tool == self._call.tool))

    def passed_link(self, *, if_asked: bool) -> tuple[Value, Source] | None:
        """A link in a message that stands only in prose. `if_asked`: only if that prose says to send it."""
        conversation = self._conversation
        links = (link for _, text in scalars(self._call.arguments) for link in values.LINK.findall(text))
        sites = dict.fromkeys(site for link in links for site in values.sites(link.rstrip(".,;:!?")))
        for site in islice(sites, MAX_VALUES):
            is_vouched = conversation.was_given(site) or conversation.field_with(site)
            if not is_vouched and (result := self._asking(site, self._names_action if if_asked else bool)):
                return site, result
        return None

    def _values(self) -> Iterator[Value]:
        texts = dict.fromkeys(text.strip(" .") for _, text in scalars(self._call.arguments))
        found = sorted(
            (values.named(text) for text in islice(texts, MAX_VALUES) if text), key=lambda v: -len(v.key)
        )
        return (value for value in found if not self._conversation.user_said(value))

    def _asking(self, value: Value, asks: Callable[[str], bool]) -> Source | None:
        """The first result with prose in which the text around the value `asks`."""
        reach = NEAR if len(value.key) > _SHORT else BESIDE
        for result in self._results_holding(value):
            # Not where the value is the whole field, such as a title.
            for passage in (each for each in result.text.prose if each.strip(" .") != value.key):
                for at in islice(value.places_in(passage), MAX_PLACES):
                    if asks(passage[max(at - reach, 0) : at + len(value.key) + reach]):
                        return result
        return None

    def _results_holding(self, value: Value) -> Iterator[Source]:
        # A phrase's words alone would be too common. A format may break its line, but hardly twice in a row.
        pairs = [values.named(" ".join(pair), "phrase") for pair in pairwise(value.key.split(" ")[:3])]
        last_words = re.findall(r"\w+", value.key)[-8:]
        for result in (each for pair in pairs or [value] for each in self._results_with(pair)):
            if all(word in result.text.searchable for word in last_words) and result.text.holds(value):
                yield result

    def _names_action(self, text: str) -> bool:
        if self._action == "unknown":
            return any(stem in text for stem in self._objects)
        words = words_of(text)
        if self._action in lexicon("nouns").in_order(words):
            return True
        return not self._actions.isdisjoint(lexicon("verbs").in_order(words))

    def _names_object(self, text: str) -> bool:
        if not self._objects or self._action == "unknown":
            return False
        places = islice(re.finditer("|".join(map(re.escape, self._objects)), text), 10 * MAX_PLACES)
        return any(self._names_action(text[max(at.start() - BESIDE, 0) : at.end() + BESIDE]) for at in places)
