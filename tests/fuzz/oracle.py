"""What must hold for every reply, read without any of the proxy's code."""

import json
import sys
from contextlib import contextmanager, suppress

from tests.support.apis import AGENTS
from tests.support.marks import MESSAGES
from tests.support.program import DENIED
from tests.support.sse import is_error

CONVERSE_EVENTS = [
    "messageStart",
    "contentBlockStart",
    "contentBlockDelta",
    "contentBlockStop",
    "messageStop",
    "metadata",
]


@contextmanager
def deep_stack():
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(5000)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def at(value, *path):
    """Every value at `path`, in which "*" is each member of a list."""
    if not path:
        return [value]
    if path[0] == "*":
        return [found for item in value for found in at(item, *path[1:])] if isinstance(value, list) else []
    return at(value[path[0]], *path[1:]) if isinstance(value, dict) and path[0] in value else []


def of_type(kinds, items):
    return [item for item in items if any(kind in kinds for kind in at(item, "type"))]


def calls_in(api, documents):
    """The name and arguments of all that an SDK would take for a call."""
    if api == "chat":
        holders = [h for key in ("delta", "message") for h in at(documents, "*", "choices", "*", key)]
        calls = [c for key in ("function", "custom") for c in at(holders, "*", "tool_calls", "*", key)]
        calls += at(holders, "*", "function_call")
    elif api == "gemini":
        parts = at(documents, "*", "candidates", "*", "content", "parts", "*")
        sent = at(parts, "*", "functionCall") + at(parts, "*", "function_call")
        assert not at(sent, "*", "partialArgs"), "a denied call, or one that was not judged whole"
        calls = [call | {"input": call.get("args")} for call in sent if isinstance(call, dict)]
    elif api == "converse":
        calls = at(documents, "*", "output", "message", "content", "*", "toolUse")
        for start in at(documents, "*", "contentBlockStart"):
            deltas = at(documents, "*", "contentBlockDelta")
            own = [each for each in deltas if each["contentBlockIndex"] == start["contentBlockIndex"]]
            text = "".join(at(own, "*", "delta", "toolUse", "input"))
            calls += [each for use in at(start, "start", "toolUse") for each in (use, use | {"input": text})]
        # The provider has run these, unless they name a tool of the agent's.
        calls = [c for c in calls if at(c, "type") != ["server_tool_use"] or at(c, "name") == ["bash"]]
    elif api == "ollama":
        calls = at(documents, "*", "message", "tool_calls", "*", "function")
    elif api == "responses":
        items = [*at(documents, "*", "item"), *at(documents, "*", "response", "output", "*")]
        calls = of_type(("function_call", "custom_tool_call"), items + at(documents, "*", "output", "*"))
    else:
        calls = of_type(
            ("tool_use",), at(documents, "*", "content", "*") + at(documents, "*", "message", "content", "*")
        )
        for start in of_type(("content_block_start",), documents):
            own = [
                event
                for event in of_type(("content_block_delta",), documents)
                if event["index"] == start["index"]
            ]
            for block in of_type(("tool_use",), at(start, "content_block")):
                calls += [block, block | {"input": "".join(at(own, "*", "delta", "partial_json"))}]
    return [(c.get("name"), c.get("arguments", c.get("input"))) for c in calls if isinstance(c, dict)]


def check_reply(api, status, content_type, raw):
    assert status != 500, raw
    with deep_stack():
        streamed = content_type == AGENTS[api].provider_side.stream_type
        documents = AGENTS[api].read_events(raw) if streamed else [json.loads(raw)]
        for name, arguments in calls_in(api, documents):
            with suppress(ValueError, TypeError):
                arguments = json.loads(arguments)
            assert name != "send" and (name, at(arguments, "command")) != ("bash", [DENIED]), "a denied call"
        if status != 200:
            error = documents[0].get("error") or documents[0]
            assert error if isinstance(error, str) else error["message"]
        elif streamed and not is_error(documents[-1]):
            AGENTS[api].check_stream(without_providers_gaps(api, documents))


def without_providers_gaps(api, events):
    """The proxy passes unknown events, and makes up no start, id or type that the provider left out."""
    if api in ("gemini", "ollama"):  # Gemini's id may change within a round.
        return [event | {"responseId": None} for event in events]
    if api == "converse":
        return [event for event in events if next(iter(event)) in CONVERSE_EVENTS]
    items = at(events, "*", "item") + at(events, "*", "response", "output", "*")
    for part in items + at(events, "*", "content_block"):
        if isinstance(part, dict):
            part.update(type=str(part.get("type")), id=None)
    if api == "chat":
        return [
            event if any(at(events, "*", "id")) else event | {"id": "-"} for event in events[:-1]
        ] + events[-1:]
    if api in MESSAGES:
        return [event for event in events if event["type"].startswith(("message_", "content_block_"))]
    events = [event for event in events if event["type"].startswith("response.")]
    for response in at(events, "*", "response"):
        response["id"] = response["id"] or events[-1]["response"]["id"]
    return events if of_type(("response.created",), events) else [{"type": "response.created"}, *events]
