"""OpenAI Responses: the provider's side, with the state that a real one holds, and the agent."""

import json
from itertools import count

from tests.support.apis.base import SCHEMA, STOPS, Answer, OpenAIAgent, ProviderSide, StreamFailed
from tests.support.script import (
    Call,
    Failure,
    Native,
    Part,
    Reasoning,
    Refused,
    Text,
    halves,
    random_id,
    text_of,
)
from tests.support.sse import is_error

MAX_CALL_ID = 64
RESULT_TYPES = {
    "function_call": "function_call_output",
    "custom_tool_call": "custom_tool_call_output",
    "shell_call": "shell_call_output",
    "local_shell_call": "local_shell_call_output",
    "apply_patch_call": "apply_patch_call_output",
    "computer_call": "computer_call_output",
    "mcp_approval_request": "mcp_approval_response",
    "tool_search_call": "tool_search_output",
    "video_read_call": "video_read_call_output",
    "video_metadata_call": "video_metadata_call_output",
}


def kind(item):
    return item.get("type", "message" if "role" in item else "item_reference")


def is_client_call(item):
    container = (item.get("environment") or {}).get("type") == "container_reference"
    return kind(item) in RESULT_TYPES and item.get("execution") != "server" and not container


def listing(items):
    return {"object": "list", "data": items, "has_more": False}


class Responses(ProviderSide):
    model_routes = ("/responses",)
    history_routes = ("/responses/compact", "/responses/input_tokens")

    def __init__(self):
        self.stored = {}  # Response id: (the response, its whole input).
        self.conversations = {}
        self.items = {}  # What `item_reference` can name.
        self.followers = {}  # Reasoning item id: the item that came after it.
        self.compaction_keeps_all = False

    def error(self, message):
        return {"error": {"message": message, "type": "invalid_request_error", "param": None, "code": None}}

    def _find(self, table, key):
        if key not in table:
            raise Refused(f"Nothing found with id '{key}'.", 404)
        return table[key]

    def _conversation(self, body):
        named = body.get("conversation")
        return (
            self._find(self.conversations, named["id"] if isinstance(named, dict) else named) if named else []
        )

    def _new_input(self, body):
        given = body.get("input") or []
        given = [{"role": "user", "content": given}] if isinstance(given, str) else given
        return [self._find(self.items, i["id"]) if kind(i) == "item_reference" else i for i in given]

    def _input(self, body):
        held = self._conversation(body)
        if previous := body.get("previous_response_id"):
            if body.get("conversation"):
                raise Refused("`previous_response_id` cannot be combined with `conversation`.")
            response, before = self._find(self.stored, previous)
            held = before + response["output"]
        return held + self._new_input(body)

    def read(self, request):
        items = self._input(request.body)
        ids = [item["id"] for item in items if item.get("id")]
        if len(ids) != len(set(ids)):
            raise Refused(f"Duplicate item found among {ids}.")
        self._check_reasoning(items)
        for item in items:
            if kind(item) == "reasoning" and not item.get("encrypted_content"):
                self._find(self.items, item["id"])
        parts, owed = [], {}
        for item in items:
            call_id = item.get("call_id") or item.get("approval_request_id") or item.get("id")
            if is_client_call(item):
                if not 0 < len(call_id or "") <= MAX_CALL_ID or call_id in owed:
                    raise Refused(f"Invalid call_id: {call_id!r}")
                if kind(item) == "function_call" and not isinstance(json.loads(item["arguments"]), dict):
                    raise Refused("A function's arguments must be a JSON object.")
                owed[call_id] = RESULT_TYPES[kind(item)]
                text = item.get("arguments") or item.get("input") or item.get("action")
                parts.append(Part("call", str(text), call_id, item.get("name", kind(item))))
            elif kind(item) in RESULT_TYPES.values() and item.get("execution") != "server":
                if owed.pop(call_id, None) != kind(item):
                    raise Refused(f"No tool call found for {kind(item)} with call_id {call_id}.")
                parts.append(Part("result", text_of(item.get("output", item.get("reason"))), call_id))
            elif kind(item) == "reasoning":
                parts.append(Part("reasoning", text_of(item["summary"])))
            elif kind(item) == "message":
                role = {"assistant": "text", "user": "user"}.get(item["role"], "system")
                parts.append(Part(role, text_of(item["content"])))
        if owed:
            raise Refused(f"No tool output found for calls {list(owed)}.")
        return parts

    def _check_reasoning(self, items):
        for before, item in zip([{}, *items], [*items, {}], strict=True):
            if follower := self.followers.get(before.get("id")):
                same = item["id"] == follower["id"] if item.get("id") else kind(item) == kind(follower)
                if not same or item.get("call_id") != follower.get("call_id"):
                    raise Refused(f"Item '{before['id']}' was provided without its required following item.")
            elif item.get("id") and any(item["id"] == other["id"] for other in self.followers.values()):
                raise Refused(f"Item '{item['id']}' was provided without its required 'reasoning' item.")
            if (item.get("encrypted_content") or "").endswith("partial"):
                raise Refused("The encrypted content could not be verified.")

    def answer(self, request, turn):
        """Returns the turn both as a whole body and as a stream."""
        body, output, events = request.body, [], []
        for step in turn.steps:
            if not isinstance(step, Text | Reasoning | Call | Native):
                events.append(step)
                continue
            item, opening, inner = self._item(step)
            at = {"output_index": len(output)}
            events.append({"type": "response.output_item.added", **at, "item": item | opening})
            events += [
                {"type": f"response.{name}", **at, "item_id": item["id"], **rest} for name, rest in inner
            ]
            if getattr(step, "midway", None):
                events.insert(-2, step.midway)
            events.append({"type": "response.output_item.done", **at, "item": item})
            if output and kind(output[-1]) == "reasoning":
                self.followers[output[-1]["id"]] = item
            output.append(item)
        read, written = turn.usage
        start = {"id": random_id("resp_"), "object": "response", "created_at": 1, "model": body["model"]}
        start |= {"status": "in_progress", "output": [], "usage": None, "error": None, "tools": []}
        start |= {"incomplete_details": None, "previous_response_id": body.get("previous_response_id")}
        usage = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
        usage |= {
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        }
        response = start | {
            "status": "incomplete" if turn.stop else "completed",
            "output": output,
            "usage": usage,
        }
        if turn.stop:
            response["incomplete_details"] = {"reason": turn.stop.replace("length", "max_output_tokens")}
        if body.get("store") is not False:
            self.stored[response["id"]] = (response, self._input(body))
            self.items |= {item["id"]: item for item in output}
            self._conversation(body).extend(self._new_input(body) + output)
        events = [
            {"type": "response.created", "response": start},
            {"type": "response.in_progress", "response": start},
            *events,
            {"type": f"response.{response['status']}", "response": response},
        ]
        numbers = count()
        return response, [
            e | {"sequence_number": next(numbers)} if isinstance(e, dict) else e for e in events
        ]

    def _item(self, step):
        """An item, how it differs when it is added, and the events in between."""
        match step:
            case Text(text):
                part, at = {"type": "output_text", "text": text, "annotations": []}, {"content_index": 0}
                item = {
                    "type": "message",
                    "id": random_id("msg_"),
                    "role": "assistant",
                    "status": "completed",
                }
                inner = [
                    ("content_part.added", {**at, "part": part | {"text": ""}}),
                    *[
                        ("output_text.delta", {**at, "delta": piece, "logprobs": []})
                        for piece in halves(text)
                    ],
                    ("output_text.done", {**at, "text": text, "logprobs": []}),
                    ("content_part.done", {**at, "part": part}),
                ]
                return item | {"content": [part]}, {"content": [], "status": "in_progress"}, inner
            case Reasoning(text):
                part, at = {"type": "summary_text", "text": text}, {"summary_index": 0}
                item = {"type": "reasoning", "id": random_id("rs_"), "encrypted_content": random_id("gAAAA")}
                inner = [
                    ("reasoning_summary_part.added", {**at, "part": part | {"text": ""}}),
                    *[("reasoning_summary_text.delta", {**at, "delta": piece}) for piece in halves(text)],
                    ("reasoning_summary_text.done", {**at, "text": text}),
                    ("reasoning_summary_part.done", {**at, "part": part}),
                ]
                return item | {"summary": [part]}, {"summary": [], "encrypted_content": "gAAAApartial"}, inner
            case Call():
                item = {
                    "type": "function_call",
                    "id": random_id("fc_"),
                    "status": "completed",
                    "name": step.name,
                }
                item |= {
                    "call_id": random_id("call_") if step.id is None else step.id,
                    "arguments": step.json,
                }
                inner = [("function_call_arguments.delta", {"delta": piece}) for piece in halves(step.json)]
                inner.append(("function_call_arguments.done", {"arguments": step.json}))
                return item | step.extra, {"arguments": "", "status": "in_progress"}, inner
        return {"id": random_id("item_"), **step.value}, {}, []

    def error_event(self, failure: Failure):
        return {"type": "error", "code": "server_error", "message": failure.message, "param": None}

    def other_route(self, request, path):
        """The reply of a route that reads or makes stored state, if `path` ends in one."""
        match request.method, path.split("/"):
            case "POST", [*_, "conversations"]:
                self.conversations[name := random_id("conv_")] = []
                return {"id": name, "object": "conversation", "created_at": 1, "metadata": {}}
            case "GET", [*_, "conversations", name, "items"]:
                return listing(self._find(self.conversations, name))
            case "GET", [*_, "conversations", _, "items", name]:
                return self._find(self.items, name)
            case "GET", [*_, "responses", name, "input_items"]:
                return listing(self._find(self.stored, name)[1])
            case ("GET", [*_, "responses", name]) | ("POST", [*_, "responses", name, "cancel"]):
                return self._find(self.stored, name)[0]
        return None

    def compact(self, request):
        kept = [i for i in self._input(request.body) if self.compaction_keeps_all or i.get("role") == "user"]
        summary = {"type": "compaction", "id": random_id("cmp_"), "encrypted_content": random_id("gAAAA")}
        return {"id": random_id("resp_"), "object": "response.compaction", "output": [*kept, summary]}

    def answer_history_route(self, request, route):
        if route == "/responses/compact":
            return self.compact(request)
        return super().answer_history_route(request, route)


def check_stream(events):
    events = [event for event in events if event != "[DONE]"]
    types = [event["type"] for event in events]
    ends = [name for name in types if name in ("response.completed", "response.incomplete")]
    assert types[0] == "response.created" and types.count(types[0]) == 1, "one start, first"
    assert ends == types[-1:], "one end, last"
    assert len({event["response"]["id"] for event in events if "response" in event}) == 1, "one id"
    numbers = [event["sequence_number"] for event in events if "sequence_number" in event]
    assert numbers == sorted(set(numbers)), "rising sequence numbers"
    added = [event for event in events if event["type"] == "response.output_item.added"]
    done = [event for event in events if event["type"] == "response.output_item.done"]
    assert [event["output_index"] for event in added] == list(range(len(added))), "gapless indexes"
    items = [event["item"] for event in sorted(done, key=lambda event: event["output_index"])]
    assert [item.get("id") for item in items] == [event["item"].get("id") for event in added], "all items end"
    assert events[-1]["response"]["output"] == items, "the closing event agrees with the stream"
    spoken = [is_client_call(item) for item in items if is_client_call(item) or item["type"] == "message"]
    assert spoken == sorted(spoken), "calls after all text"


class ResponsesAgent(OpenAIAgent):
    """`echo` says how it keeps history: "items", "references", "previous" or "conversation"."""

    api, history_key = "responses", "input"
    provider_side, path = Responses, "/v1/responses"
    check_stream = staticmethod(check_stream)
    tool = {"type": "function", "name": "bash", "parameters": SCHEMA}  # noqa: RUF012

    def __init__(self, *args, echo="items", **options):
        super().__init__(*args, **options)
        self.echo = echo
        if echo == "conversation":
            self.params["conversation"] = self.client.conversations.create().id

    def request(self):
        options = {"model": "scripted", "input": self.history, "extra_body": self.params}
        if not self.stream:
            return self.client.responses.create(**options)
        with self.client.responses.stream(**options) as stream:
            *_, last = stream
        if is_error(self.events[-1]):
            raise StreamFailed(self.events[-1])
        return last.response

    def take(self, body):
        output, usage = body["output"], body.get("usage")
        if self.echo == "items":
            self.history += output
        elif self.echo == "references":
            self.history += [{"type": "item_reference", "id": item["id"]} for item in output]
        else:
            self.history = []
            if self.echo == "previous":
                self.params["previous_response_id"] = body["id"]
        calls = [
            Part("call", i["arguments"], i["call_id"], i["name"])
            for i in output
            if i["type"] == "function_call"
        ]
        text = "".join(text_of(item["content"]) for item in output if item["type"] == "message")
        reason = body.get("incomplete_details", {}).get("reason") or ("calls" if calls else "end")
        tokens = usage and (usage["input_tokens"], usage["output_tokens"])
        return Answer(text, calls, STOPS.get(reason, reason), tokens, body)

    def results(self, calls):
        return [
            {"type": "function_call_output", "call_id": c.id, "output": f"ran {c.command}"} for c in calls
        ]

    def partial_echo(self):
        """What an agent keeps of a stream that broke: the finished items."""
        return [event["item"] for event in self.events if event["type"] == "response.output_item.done"]
