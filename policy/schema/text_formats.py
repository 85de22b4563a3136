"""A way of writing calls as text, as data. docs/text-calls.md teaches each key."""

from typing import Literal, get_args

from msgspec import Struct

Names = tuple[str, ...]
Edit = Literal["search-replace", "whole-file", "diff", "patch"]  # Read from the whole reply, line by line.
Body = Literal["text", "json", "action-input", "elements", "python", Edit]
EDITS = get_args(Edit)


class CallSyntax(Struct, kw_only=True, forbid_unknown_fields=True, frozen=True):
    """Where a call opens and closes, and how it becomes a tool and arguments."""

    open: Names  # Plain text. The reply is held from here on.
    at_start: bool = False  # Only as the reply's first characters, white space aside.
    keeps_open: bool = False  # `open` is the start of the body.
    header: str = ""  # RE2, for what must follow `open`. Its named groups are the tool and arguments.
    close: str = ""  # Plain text. Without it in the reply, the call runs to the end.
    marks_in_prompt: str = ""  # RE2, whose groups `open` and `close` replace those two.
    tool: Names = ()  # With several, each stands for `{tool}` in `open` and `close`.
    body: Body = "text"
    argument: str = "command"  # Takes a body of text or Python.
    element: str = ""  # RE2, for the start of an argument. Its group is the argument's name.
    element_close: str = ""  # May hold `{key}`.
    blocks: Literal["each", "paired", "joined"] = "each"

    def __post_init__(self) -> None:
        if not self.open or not (all(self.open) or self.at_start):
            raise ValueError('"open" cannot be empty')
        if not (self.tool or "(?P<tool>" in self.header or self.body in ("json", *EDITS)):
            raise ValueError('a call needs "tool", or a "header" with the group (?P<tool>...)')
        if len(self.tool) > 1 and not all("{tool}" in mark for mark in self.open):
            raise ValueError('with several tools, "open" must hold {tool}')
        if (self.body == "elements") != bool(self.element and self.element_close):
            raise ValueError('"body: elements", "element" and "element_close" go together')


class TextFormat(Struct, kw_only=True, forbid_unknown_fields=True, frozen=True):
    """How one agent, or one family of models, writes calls as text."""

    calls: tuple[CallSyntax, ...]
    taught_by: tuple[Names, ...] = ()  # It applies if the instructions hold all phrases of one entry.
    with_tools: bool = False  # It also applies whenever the request offers tools.
    wrappers: Names = ()  # Marks that come before a call, and are held with it.
    declares: str = ""  # RE2, for a tool in the instructions. Its groups are `tool` and `parameters`.
    stops: Names = ()  # The agent may cut the reply at one of these.
    json_field: str = ""  # The reply may be a JSON object, with the text in this field.
    continues: bool = False  # The agent asks for the rest of a reply that the token limit has cut.
    reminder: str = ""  # The start of what the agent adds to the latest user message only.
    result: str = "{error}"  # How the agent reports a failed call.
    result_mark: str = ""  # What comes before a result that the agent adds to the model's own message.
    output_starts: Names = ()  # The starts of other user messages that the agent fills with files or output.

    def __post_init__(self) -> None:
        if not self.calls:
            raise ValueError('"calls" cannot be empty')
        if not all(phrases and all(phrases) for phrases in self.taught_by):
            raise ValueError('"taught_by" cannot hold an empty phrase, which every request would match')
        if not all((*self.wrappers, *self.stops, *self.output_starts)):
            raise ValueError('"wrappers", "stops" and "output_starts" cannot hold empty text')
        if "{error}" not in self.result:
            raise ValueError('"result" must hold {error}')
