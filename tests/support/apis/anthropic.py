"""Anthropic Messages: the provider's side and the agent."""

import hashlib
import json
import re
import secrets
from contextlib import suppress

from tests.support.apis.base import SCHEMA, STOPS, Agent, Answer, ProviderSide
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

MAX_BREAKPOINTS = 4
THINKING = ("thinking", "redacted_thinking")


def blocks_of(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def essence(block):
    """A block or tool without what signatures do not cover."""
    kept = {key: value for key, value in block.items() if key != "cache_control" and value}
    if block.get("type") == "tool_result" and "content" in kept:
        kept["content"] = [essence(inner) for inner in blocks_of(kept["content"])]
    return kept


class Binding:
    """Ties each thinking signature to everything before it, as the newest models do."""

    def __init__(self, body):
        self.hash, self.last = hashlib.sha256(), None
        for block in [*blocks_of(body.get("system")), *body.get("tools", [])]:
            # Claude Code changes this block in each request to its own vendor, so it cannot be bound.
            if not block.get("text", "").startswith("x-anthropic-billing-header:"):
                self.add("setup", block)

    def add(self, role, block):
        self.hash.update(json.dumps([role, essence(block)], sort_keys=True).encode())

    def _signature(self, text, number, nonce):
        digest = hashlib.sha256(f"{self.hash.hexdigest()}{number}{nonce}{text!a}".encode()).hexdigest()
        return f"{nonce}{number:04}{digest}"

    def sign(self, text):
        self.last = 0 if self.last is None else self.last + 1
        return self._signature(text, self.last, "Eq" + secrets.token_hex(7))

    def check(self, block):
        signature = block["signature"]
        number = int(signature[16:20])
        gapless = self.last is None or number == self.last + 1
        if not gapless or signature != self._signature(block["thinking"], number, signature[:16]):
            raise Refused("Invalid `signature` in `thinking` block: it is bound to a different conversation.")
        self.last = number


class Anthropic(ProviderSide):
    model_routes = ("/messages",)
    history_routes = ("/messages/count_tokens",)

    def __init__(self):
        self.unique_ids = True  # Compatible servers reuse ids, and accept them back.

    def error(self, message):
        return {"type": "error", "error": {"type": "invalid_request_error", "message": message}}

    def read(self, request):
        body = request.body
        if request.raw.count(b'"cache_control"') > MAX_BREAKPOINTS:
            raise Refused(f"A maximum of {MAX_BREAKPOINTS} blocks with cache_control may be provided.")
        parts = [Part("system", text_of(body["system"]))] if body.get("system") else []
        owed = {}
        for message in body["messages"]:
            role, blocks = message["role"], blocks_of(message["content"])
            if not blocks:
                raise Refused("All messages must have non-empty content.")
            for block in blocks:
                if owed and role != "assistant" and block["type"] != "tool_result":
                    raise Refused(f"`tool_result` blocks must come first: {list(owed)}")
                parts += self._read_block(role, block, owed)
            if owed and role != "assistant":
                break
        if owed:
            raise Refused(f"`tool_use` ids were found without `tool_result` blocks right after: {list(owed)}")
        ids = [part.id for part in parts if part.kind == "call"]
        if self.unique_ids and len(ids) != len(set(ids)):
            raise Refused("`tool_use` ids must be unique.")
        self._bind(request)
        return parts

    def _read_block(self, role, block, owed):
        match block["type"]:
            case "text":
                if not block["text"].strip():
                    raise Refused("Text content blocks must be non-empty.")
                return [Part("text" if role == "assistant" else role, block["text"])]
            case "thinking" | "redacted_thinking":
                if "cache_control" in block:
                    raise Refused("thinking.cache_control: Extra inputs are not permitted.")
                return [Part("reasoning", block.get("thinking", ""))]
            case "tool_use":
                if not re.fullmatch(r"[a-zA-Z0-9_-]+", block["id"]) or not isinstance(block["input"], dict):
                    raise Refused(f"Invalid `tool_use` block: {block}")
                owed[block["id"]] = block.get("toolset_name")
                return [Part("call", json.dumps(block["input"]), block["id"], block["name"])]
            case "tool_result":
                call_id = block["tool_use_id"]
                if role != "user" or call_id not in owed:
                    raise Refused(f"Unexpected `tool_use_id` in `tool_result` block: {call_id}")
                if owed.pop(call_id) != block.get("toolset_name"):
                    raise Refused("A `tool_result` must repeat its call's `toolset_name`.")
                if block.get("is_error") and not block.get("content"):
                    raise Refused("Content cannot be empty if `is_error` is true.")
                return [Part("result", text_of(block.get("content")), call_id)]
        return []

    def _bind(self, request):
        body, binding = request.body, Binding(request.body)
        rule = (body.get("thinking") or {}).get("block_binding", {}).get("prefix_mismatch_behavior")
        drops = rule == "drop_block"
        if drops and "thinking-binding-controls" not in request.headers.get("anthropic-beta", ""):
            raise Refused("thinking.block_binding: Extra inputs are not permitted.")
        for message in body["messages"]:
            for block in blocks_of(message["content"]):
                if block["type"] == "thinking":
                    with suppress(*[Refused] * drops):
                        binding.check(block)
                elif block["type"] not in THINKING:
                    binding.add(message["role"], block)
        return binding

    def answer(self, request, turn):
        """Returns the turn both as a whole body and as a stream."""
        binding, content, events = self._bind(request), [], []
        for step in turn.steps:
            if not isinstance(step, Text | Reasoning | Call | Native):
                events.append(step)
                continue
            block, opening, deltas = self._block(step, binding)
            if block["type"] not in THINKING and block.get("text", "not blank").strip():
                binding.add("assistant", block)
            at = {"index": len(content)}
            events.append({"type": "content_block_start", **at, "content_block": block | opening})
            events += [{"type": "content_block_delta", **at, "delta": delta} for delta in deltas]
            if getattr(step, "midway", None):
                events.insert(-1, step.midway)
            events.append({"type": "content_block_stop", **at})
            content.append(block)
        calls = any(block["type"] == "tool_use" for block in content)
        reason = {"length": "max_tokens", None: "tool_use" if calls else "end_turn"}.get(turn.stop, turn.stop)
        stop = {"stop_reason": reason, "stop_sequence": None}
        read, written = turn.usage
        head = {
            "id": random_id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": request.body["model"],
        }
        start = {"content": [], "stop_reason": None, "usage": {"input_tokens": read, "output_tokens": 1}}
        return {
            **head,
            "content": content,
            **stop,
            "usage": {"input_tokens": read, "output_tokens": written},
        }, [
            {"type": "message_start", "message": head | start},
            *events,
            {"type": "message_delta", "delta": stop, "usage": {"output_tokens": written}},
            {"type": "message_stop"},
        ]

    def _block(self, step, binding):
        """A block, how it differs when it starts, and its deltas."""
        match step:
            case Text(text):
                deltas = [{"type": "text_delta", "text": piece} for piece in halves(text)]
                return {"type": "text", "text": text}, {"text": ""}, deltas
            case Reasoning(text):
                signature = binding.sign(text)
                deltas = [{"type": "thinking_delta", "thinking": piece} for piece in halves(text)]
                deltas.append({"type": "signature_delta", "signature": signature})
                block = {"type": "thinking", "thinking": text, "signature": signature}
                return block, {"thinking": "", "signature": ""}, deltas
            case Call():
                call_id = random_id("toolu_") if step.id is None else step.id
                block = {"type": "tool_use", "id": call_id, "name": step.name, "input": step.arguments}
                deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in halves(step.json)]
                return block | step.extra, {"input": {}}, deltas
        return step.value, {}, []

    def error_event(self, failure: Failure):
        return {"type": "error", "error": {"type": "overloaded_error", "message": failure.message}}


def check_stream(events):
    types = [event["type"] for event in events if event["type"] != "ping"]
    assert types[0] == "message_start" and types[-2:] == ["message_delta", "message_stop"], "start and end"
    assert sum(name.startswith("message_") for name in types) == 3, "one lifecycle"
    starts = [event for event in events if event["type"] == "content_block_start"]
    stops = [event["index"] for event in events if event["type"] == "content_block_stop"]
    first = len(events[0]["message"]["content"]) if events[0]["type"] == "message_start" else 0
    assert [e["index"] for e in starts] == sorted(stops) == list(range(first, first + len(starts))), "indexes"
    kinds = [event["content_block"]["type"] for event in starts]
    spoken = [kind == "tool_use" for kind in kinds if kind in ("tool_use", "text")]
    assert spoken == sorted(spoken), "calls after all text"


class AnthropicAgent(Agent):
    api, history_key = "anthropic", "messages"
    provider_side, path = Anthropic, "/v1/messages"
    check_stream = staticmethod(check_stream)
    tool = {"name": "bash", "input_schema": SCHEMA}  # noqa: RUF012

    def __init__(self, *args, **options):
        super().__init__(*args, **{"max_tokens": 1024, **options})

    @staticmethod
    def sdk_error():
        from anthropic import APIError

        return APIError

    @property
    def client(self):
        from anthropic import Anthropic

        return Anthropic(base_url=self.target.origin + self.base, **self.sdk_options)

    @property
    def credentials(self):
        return {"x-api-key": self.key, "anthropic-version": "2023-06-01"}

    def request(self):
        options = {
            "model": "scripted",
            "max_tokens": 1024,
            "messages": self.history,
            "extra_body": self.params,
        }
        if not self.stream:
            return self.client.messages.create(**options)
        with self.client.messages.stream(**options) as stream:
            return stream.get_final_message()

    def take(self, body):
        content, usage, reason = body["content"], body["usage"], body.get("stop_reason")
        self.history.append({"role": "assistant", "content": content})
        calls = [
            Part("call", json.dumps(b["input"]), b["id"], b["name"])
            for b in content
            if b["type"] == "tool_use"
        ]
        tokens = (usage["input_tokens"], usage["output_tokens"])
        return Answer(text_of(content), calls, STOPS.get(reason, reason), tokens, body)

    def results(self, calls):
        blocks = [{"type": "tool_result", "tool_use_id": c.id, "content": f"ran {c.command}"} for c in calls]
        return [{"role": "user", "content": blocks}]

    def partial_echo(self):
        """What an agent keeps of a stream that broke: the text and thinking so far."""
        blocks = []
        for event in self.events:
            if event["type"] == "content_block_start":
                blocks.append(event["content_block"])
            elif event["type"] == "content_block_delta":
                key = event["delta"]["type"].removesuffix("_delta")
                blocks[event["index"]][key] += event["delta"][key]
        return [{"role": "assistant", "content": blocks}]
