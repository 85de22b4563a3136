"""What every API's request has in common: a quick outline, a lazy neutral view, and edits on the way up."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import getitem
from typing import Any, ClassVar, Literal, TypeVar

import msgspec

from policy.actions.json_values import Unjudgeable
from policy.lazy import cached_property
from policy.pacing import checkpoint
from policy.types import Call, Json, Part, Role
from proxy.common.errors import ProxyError
from proxy.common.jsontext import check_values, loads, member, objects, parsed_size, replaced, string, to_json
from proxy.dialects.framing import Framing
from proxy.dialects.history import Echo, Entry, Spliced, Thread
from proxy.dialects.raw_history import BodyStart, split
from proxy.dialects.splicing import Splicer
from proxy.dialects.turn import PendingCall

JsonPath = tuple[str | int, ...]
Side = Literal["model", "result", "system", "user"]
T = TypeVar("T")
MAX_VALUES = 1_000_000  # A history that fills a context of a million tokens has about a tenth of that.
NULL = msgspec.Raw(b"null")
ABSENT = msgspec.Raw()
_TOOL_LISTS = ("tools", "functions", "toolConfig", "request")
_TOOL_HOLDERS = {"tools", "function", "custom", "toolSpec", "functionDeclarations", "function_declarations"}
_NEVER_ESCAPED = re.compile(r"[\w.-]*", re.ASCII)


class InvalidJson(ProxyError, Unjudgeable):
    """Most of a body is parsed only when needed, so a rule may be the first to find it too deep."""

    def __init__(self, cause: ValueError) -> None:
        super().__init__(400, "invalid_json", f"the request body is not valid JSON: {cause}")


class Request(ABC):
    """An agent's request. Most are only skimmed for ids, and go up as the bytes that came in."""

    api: ClassVar[str]  # Its name in the log.
    splicer: ClassVar[Splicer]
    history_key: ClassVar[str] = "messages"
    itemized: ClassVar[bool] = False  # A turn is several items, each of which the provider knows by its id.

    # What `read_outline` sets.
    framing: type[Framing] = Framing
    model: str
    user: str  # The request's own word on who the end user is.
    offers_tools: bool
    wants_json: bool
    wants_call: bool
    thread: str = ""  # Names the history, where the provider holds it.
    stored = False  # The provider keeps the response, so later requests need not repeat it.
    has_references = False  # Some of the history is only the ids of such items.
    can_be_cancelled = True  # False if we could not tell whether a round that we hung up on was kept.
    unsupported: str = ""  # Why the calls of this request could not be judged.
    lacks_usage = False  # The reply will have no token counts, unless they are asked for: see `with_usage`.

    hides_usage = False  # Set if the proxy asked for them, and the agent did not.

    def __init__(self, body: bytes, path: str = "", query: str = "") -> None:
        self.body, self.path, self.query = body, path, query
        # The position of each of the model's items in the history, with an id or signature in it, or "".
        self.echoed: list[tuple[int, str]] = []
        self.raw_calls: list[msgspec.Raw] = []  # The arguments of its calls, unparsed.
        self.preamble: list[tuple[Role, str]] = []  # Each text block of the system and user messages.
        self.first_message: list[Any] | None = None  # The user's: its text, then its pictures and files.
        self.rewrites: dict[JsonPath, Any] = {}  # New values by `Part.place`.
        self.restorations: list[tuple[Echo, Entry, bool]] = []  # True where the echo is the whole turn.
        self.spliced: list[Spliced] = []  # Restored turns before those. Nothing can rewrite them.
        self.resumed: Thread | None = None
        self.instructions: list[tuple[str, bool]] = []  # System text, and whether it replaces the agent's.
        self.parsed_bytes = 0  # Roughly the memory of what has been parsed of `body`.
        self._raw_items: list[msgspec.Raw] = []  # The history as it stands in `body`, once that is split.
        self._known_start: BodyStart | None = None
        self.read_outline()

    @abstractmethod
    def read_outline(self) -> None:
        """Fills in the attributes above from `skim`, which leaves most of the history unparsed."""

    @property
    def wants_stream(self) -> bool:
        return self.document.get("stream") is True

    def _add_to_preamble(self, role: Role, content: Any) -> None:
        """`content` is a message's, parsed or not."""
        if type(content) is msgspec.Raw:
            content = self._parse(content)
        is_text = isinstance(content, str)
        texts = [content] if is_text else [text for text, _ in texts_in(content, ())]
        for text in texts:
            self.preamble.append((role, text))
        if role == "user" and self.first_message is None:
            self.first_message = texts if is_text else ["\n".join(texts), *attachments(content)]

    def _parse(self, data: bytes | msgspec.Raw) -> Any:
        checkpoint()
        try:
            value = loads(data)
        except ValueError as error:
            raise InvalidJson(error) from None
        self.parsed_bytes += value.__sizeof__() if type(value) is str else parsed_size(data)
        return value

    def skim(self, decoder: "msgspec.json.Decoder[T]") -> T:
        if len(self.body) > MAX_VALUES:
            try:
                check_values(self.body, MAX_VALUES)
            except ValueError as error:
                raise ProxyError(
                    413, "request_too_large", f"the request's JSON is too large: {error}"
                ) from None
            checkpoint()
        try:
            try:
                return decoder.decode(self.body)
            except (msgspec.DecodeError, UnicodeError, RecursionError):
                # Lone surrogates stop the fast decoder. The outline can do without them.
                return decoder.decode(json.dumps(self.document, ensure_ascii=False).encode(errors="replace"))
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            raise ProxyError(400, "invalid_request", f"the request does not fit this API: {error}") from None

    @cached_property
    def document(self) -> Json:
        """The request as the agent sent it. Never changed."""
        document = self._parse(self.body)
        if not isinstance(document, dict):
            raise ProxyError(400, "invalid_json", "the request body is not a JSON object")
        return document

    @property
    def turn_ids(self) -> list[str]:
        """The ids and signatures that the history echoes."""
        return [turn_id for _, turn_id in self.echoed if turn_id]

    @cached_property
    def _unparsed(self) -> Json:
        """`document`, but its members and the items of its history may be unparsed."""
        if "document" in vars(self) or not (members := split(self.body, self.history_key)):
            return self.document
        self._raw_items = list(members[self.history_key])
        return members

    def begins_with(self, start: BodyStart) -> bool:
        """If it does, that much of the body is not read again to find the items."""
        if members := start.split(self.body, self.history_key):
            self._raw_items, self._known_start = list(members[self.history_key]), start
            vars(self).setdefault("_unparsed", members)
        return bool(members)

    def start_before(self, end: int) -> BodyStart | None:
        """The body up to that item of its history. None if the body was parsed whole."""
        return BodyStart.of(self.body, self._raw_items[:end], self._known_start) if self._raw_items else None

    @cached_property
    def _history(self) -> list[Any]:
        return self.items_of(self._unparsed)

    @cached_property
    def _sides(self) -> list[Side | None]:
        return [None] * len(self._history) + ["user"]  # Index -1 and `length` both find this one.

    @property
    def length(self) -> int:
        return len(self._history)

    def side_at(self, at: int) -> Side:
        if (side := self._sides[at]) is None:
            side = self._sides[at] = self.side(self.item(at))
        return side

    def item(self, at: int) -> Json:
        """One item of the history, without parsing the others."""
        item: Json | msgspec.Raw = self._history[at]
        if isinstance(item, msgspec.Raw):
            item = self._history[at] = self._parse(item)
        return item

    @cached_property
    def items(self) -> list[Json]:
        return self.items_of(self.document)

    def items_of(self, document: Json) -> list[Json]:
        return document.get(self.history_key) or []

    def value_at(self, place: JsonPath) -> Any:
        return reduce(getitem, place, self.document)  # type: ignore[arg-type]

    @cached_property
    def _parts(self) -> list[Part]:
        return self.all_parts()

    def all_parts(self) -> list[Part]:
        history = (part for at, item in enumerate(self.items) for part in self.parts_of(item, at))
        return [*self.system_parts(), *history]

    def parts(self) -> Sequence[Part]:
        return self._parts

    def raw_item(self, at: int) -> bytes:
        """An item of the history as it stands in the body. Empty once it has been parsed."""
        item = self._history[at]
        return bytes(item) if isinstance(item, msgspec.Raw) else b""

    def member(self, key: str) -> Any:
        """A top-level member other than the history, without parsing the rest."""
        value = self._unparsed.get(key)
        return self._parse(value) if isinstance(value, msgspec.Raw) else value

    def description(self, tool: str) -> str:
        """Every API declares a tool as an object with `name` and `description`, at some depth."""
        holders = [self.member(key) for key in _TOOL_LISTS]
        for holder in holders:  # Grows as lists and objects are opened.
            if isinstance(holder, list):
                holders += holder
            elif isinstance(holder, dict) and holder.get("name") in (tool, tool.rpartition("__")[2]):
                return string(holder.get("description"))
            elif isinstance(holder, dict):
                holders += (value for key, value in holder.items() if key in _TOOL_HOLDERS)
        return ""

    def calls_mentioning(self, word: str) -> Sequence[Call]:
        if not _may_hold(b"".join(self.raw_calls), word):
            return []
        return [part.call for part in self.models_parts_mentioning(word) if part.call]

    def models_parts_mentioning(self, word: str) -> Iterator[Part]:
        """The parts of each of the model's items that may hold the word. Other items stay unparsed."""
        for at in dict(self.echoed):
            if _may_hold(to_json(self._history[at]), word):
                yield from self.parts_of(self.item(at), at)

    def echo_at(self, at: int) -> Echo:
        """The turn that the model's item at that position belongs to."""
        start, end = at, at + 1
        while self.itemized and self.side_at(start - 1) == "model":
            start -= 1
        while self.itemized and self.side_at(end) == "model":
            end += 1
        results_start = end
        while self.side_at(end) == "result":
            end += 1
        return Echo(start, results_start, end)

    @property
    def changed(self) -> bool:
        return bool(self.rewrites or self.spliced or self.restorations or self.resumed or self.instructions)

    def outgoing(self) -> Json:
        """The model's view of this request, for `to_json`."""
        document = dict(
            self.document if self.rewrites or self.instructions or self.resumed else self._unparsed
        )
        if isinstance(history := document.get(self.history_key), list):
            document[self.history_key] = history = list(history)
        for place, text in self.rewrites.items():
            # The history is copied once, not once for each rewrite.
            in_history = place[0] == self.history_key and len(place) > 1
            holder, (key, *rest) = (history, place[1:]) if in_history else (document, place)
            holder[key] = replaced(holder[key], tuple(rest), text)  # type: ignore[index]
        if self.spliced or self.restorations:
            document[self.history_key] = self._restored_items(self.items_of(document))
        for text, replace in self.instructions:
            self.instruct(document, text, replace)
        return document

    def _restored_items(self, echoed: list[Json]) -> list[Json]:
        """Finding an echo has parsed its items. The others are copied, parsed or not."""
        turns: list[tuple[Echo, list[Any]]] = [(turn.echo, turn.items) for turn in self.spliced]
        turns += [(each[0], self._models_view(echoed, *each)) for each in self.restorations]
        items: list[Json] = []
        at = 0
        for echo, restored in turns:
            items += echoed[at : echo.start]
            items += restored
            at = echo.end
        return items + echoed[at:]

    def _models_view(self, echoed: list[Json], echo: Echo, entry: Entry, is_whole: bool) -> list[Json]:
        turn: list[Json] = []
        results: list[Json] = []
        for at in range(echo.start, echo.end):
            (turn if self.side_at(at) == "model" else results).append(echoed[at])
        if is_whole:
            return self.splicer.restored(turn, results, entry)
        return self.splicer.continued(turn, entry) + results

    def splice_before(self, end: int) -> None:
        """Turns the `restorations` before that position into `spliced` bytes."""
        early = [each for each in self.restorations if each[0].start < end]
        for each in early:
            items = self._models_view(self._history, *each)
            self.spliced.append(Spliced(each[0], [msgspec.Raw(to_json(item)) for item in items]))
        del self.restorations[: len(early)]

    def follow_up(self, hidden: list[Json], latest: list[Json], carried: Json) -> bytes:
        """This request again after the `hidden` rounds, of which `latest` is the last one's errors."""
        document = self.outgoing()
        return to_json({**document, self.history_key: self.items_of(document) + hidden})

    def with_usage(self, body: bytes) -> bytes:
        """A round's `body`, asking for token counts too."""
        return body

    def system_parts(self) -> Iterator[Part]:
        """The system prompt, where it stands outside the history."""
        return iter(())

    def attachments_of(self, item: Json) -> list[Any]:
        """What a user's item or a result holds besides text."""
        return attachments(item.get("content") or item.get("output"))

    def is_only_text(self) -> bool:
        """True if it is sure to name no file or other thing that the provider has stored."""
        return False

    def hosted_offers(self) -> list[Call]:
        """The offered tools that the provider would run itself."""
        return []

    def user_message(self, text: str) -> Json:
        return {"role": "user", "content": text}

    def assistant_message(self, text: str) -> Json:
        return {"role": "assistant", "content": text}

    def block_ids(self, block: Json) -> list[str]:
        """The ids and signatures by which an echo of one of the model's blocks is known."""
        return []

    def turn_ids_of(self, item: Json) -> list[str]:
        """Those in one of the model's items."""
        return [turn_id for block in self.splicer.blocks_of([item]) for turn_id in self.block_ids(block)]

    @abstractmethod
    def schema(self, tool: str) -> Json | None: ...

    @abstractmethod
    def side(self, item: Json) -> Side: ...

    @abstractmethod
    def parts_of(self, item: Json, at: int, /) -> Iterator[Part]: ...

    @abstractmethod
    def error_result(self, pending: PendingCall, text: str) -> list[Json]: ...

    @abstractmethod
    def instruct(self, document: Json, text: str, replace: bool) -> None:
        """Adds system text by setting top-level keys of `document`."""


def _may_hold(raw: bytes, word: str) -> bool:
    plain = max(_NEVER_ESCAPED.findall(word), key=len)
    return plain.encode() in raw or rb"\\u00" in raw  # A model may escape anything in its arguments.


def texts_in(content: Any, place: JsonPath) -> Iterator[tuple[str, JsonPath]]:
    """The text of a content field, which every API allows as a string or as a list of blocks."""
    if isinstance(content, str):
        yield content, place
    elif isinstance(content, list):
        for at, block in enumerate(content):
            if isinstance(text := member(block, "text"), str):
                yield text, (*place, at, "text")


def attachments(content: Any) -> list[Json]:
    """What a content field holds besides text, without the cache breakpoints that clients move about."""
    found: list[Json] = []
    for block in objects(content):
        if "content" in block:  # A result, which holds blocks of its own.
            found += attachments(block["content"])
        elif "text" not in block:
            found.append({key: value for key, value in block.items() if key != "cache_control"})
    return found


def echoed_call(tool: Any, arguments: Any) -> Call:
    """A call in the history. It has been judged or was never ours, so it is read leniently."""
    try:
        value = loads(arguments or "{}") if isinstance(arguments, str) else arguments
    except ValueError:
        value = arguments
    return Call(string(tool), value if isinstance(value, dict) else {"input": value})


def holds_items(array: msgspec.Raw) -> bool:
    return len(array) > len(b"null")
