"""Spots a call that a model left in its text. Some agents parse these and run them, unjudged."""

import re

from policy.types import Call

_MARKUP = re.compile(
    r"<(?:tool_call>|function=|function_calls?>|invoke name=|\|python_tag\|>|\|tool_calls?(?:_\w+)?\|?>"
    r"|｜tool▁calls?▁begin｜>|[\w]{1,16}:tool_call>|\|channel\|>commentary to=)|\[TOOL_(?:CALLS|REQUEST)\]"
)
_BARE_JSON = re.compile(
    r"""\s*+(?:```\w*+\s*+)?\[?\s*+\{\s*(?:"type"\s*:\s*"function"\s*,\s*)?
        "name"\s*:\s*"[^"]+"\s*,\s*"(?:arguments|parameters)"\s*:""",
    re.VERBOSE,
)
_NAME = re.compile(r'(?:"name"\s*:\s*"|function=|name="|to=(?:functions\.)?)([\w.:-]+)')
QUOTED_LENGTH = 4000


def call_in_text(text: str, *, tools_offered: bool) -> Call | None:
    match = _MARKUP.search(text) if "<" in text or "[TOOL" in text else None
    if not match and tools_offered:  # Without any, JSON of this shape is more likely just the answer.
        match = _BARE_JSON.match(text)
    if not match:
        return None
    markup = text[match.start() : match.start() + QUOTED_LENGTH]
    name = _NAME.search(markup)
    return Call(name[1] if name else "unnamed", {"text": markup})
