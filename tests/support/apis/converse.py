"""Bedrock's Converse: the provider's side and the agent."""

import json
import re
from contextvars import ContextVar
from functools import cache
from itertools import pairwise
from types import SimpleNamespace
from urllib.parse import quote

from tests.support import aws
from tests.support.apis.anthropic import MAX_BREAKPOINTS, Binding
from tests.support.apis.base import SCHEMA, STOPS, Agent, Answer, ProviderSide
from tests.support.script import Call, Native, Part, Reasoning, Refused, Text, halves, random_id, text_of

MODEL = "us.anthropic.scripted-v1:0"
_agent = ContextVar("agent")


def frame(event, edit=bytes):
    if isinstance(event, bytes):
        return event
    name, fields = next(iter(event.items()))
    return aws.event_message(name, edit(aws.encoded(fields)))


class Converse(ProviderSide):
    model_routes = ("/converse", "/converse-stream")
    stream_type = aws.STREAM_TYPE
    frame = frame_edited = staticmethod(frame)

    def error(self, message):
        return {"message": message}

    def error_event(self, failure):
        return aws.exception_message(failure.message)

    def streams(self, request):
        return request.path.partition("?")[0].endswith("-stream")

    def read(self, request):
        body, owed = request.body, set()
        roles = [message["role"] for message in body["messages"]]
        if "anthropic" not in request.path and any(one == other for one, other in pairwise(roles)):
            raise Refused("A conversation must alternate between user and assistant roles.")
        if request.raw.count(b'"cachePoint"') > MAX_BREAKPOINTS:
            raise Refused(f"A maximum of {MAX_BREAKPOINTS} blocks with cache_control may be provided.")
        parts = [Part("system", text_of(body["system"]))] if body.get("system") else []
        for message in body["messages"]:
            if not message["content"]:
                raise Refused("The content field in the Message object is empty.")
            for block in message["content"]:
                if owed and message["role"] == "user" and "toolResult" not in block:
                    raise Refused(f"Expected toolResult blocks for the following Ids: {owed}")
                parts += self._read_block(request, message["role"], block, owed)
            if owed and message["role"] == "user":
                break
        if owed:
            raise Refused(f"Expected toolResult blocks for the following Ids: {owed}")
        if any(part.kind == "call" for part in parts) and not body.get("toolConfig", {}).get("tools"):
            raise Refused("The toolConfig field must be defined when using toolUse and toolResult blocks.")
        self._bind(body)
        return parts

    def _read_block(self, request, role, block, owed):
        ((kind, value),) = block.items()
        if kind == "text":
            if not value.strip():
                raise Refused("The text field in the ContentBlock object is blank.")
            return [Part("text" if role == "assistant" else role, value)]
        if kind == "reasoningContent":
            return [Part("reasoning", value.get("reasoningText", {}).get("text", ""))]
        if kind == "toolUse" and "type" not in value:
            is_valid = re.fullmatch(
                r"[\w.:-]{1,64} [\w-]{1,64}", f"{value['toolUseId']} {value['name']}", re.A
            )
            if not is_valid or not isinstance(value["input"], dict) or value["toolUseId"] in owed:
                raise Refused(f"Invalid toolUse block: {value}")
            owed.add(value["toolUseId"])
            return [Part("call", json.dumps(value["input"]), value["toolUseId"], value["name"])]
        if kind == "toolResult" and role == "user":
            if value["toolUseId"] not in owed:
                raise Refused(f"The toolResult blocks exceed the toolUse blocks: {value['toolUseId']}")
            if "status" in value and not re.search("anthropic|nova", request.path):
                raise Refused("This model doesn't support the status field.")
            owed.remove(value["toolUseId"])
            data = "".join(json.dumps(inner["json"]) for inner in value["content"] if "json" in inner)
            return [Part("result", text_of(value["content"]) + data, value["toolUseId"])]
        return []

    def _bind(self, body):
        binding = Binding({"system": [block for block in body.get("system", []) if "text" in block]})
        for message in body["messages"]:
            for block in message["content"]:
                if reasoning := block.get("reasoningContent", {}).get("reasoningText"):
                    binding.check({"thinking": reasoning["text"], "signature": reasoning["signature"]})
                elif not block.keys() & {"cachePoint", "reasoningContent"}:
                    binding.add(message["role"], block)
        return binding

    def answer(self, request, turn):
        binding, content, events = self._bind(request.body), [], []
        for step in turn.steps:
            if not isinstance(step, Text | Reasoning | Call | Native):
                events.append(step)
                continue
            block, start, deltas = self._block(step, binding)
            if "reasoningContent" not in block and block.get("text", "not blank").strip():
                binding.add("assistant", block)
            at = {"contentBlockIndex": len(content)}
            events += [{"contentBlockStart": {**at, "start": start}}] if start else []
            events += [{"contentBlockDelta": {**at, "delta": delta}} for delta in deltas]
            if getattr(step, "midway", None):
                events.insert(-1, step.midway)
            events.append({"contentBlockStop": at})
            content.append(block)
        calls = any("type" not in block.get("toolUse", ["type"]) for block in content)
        reason = {"length": "max_tokens", None: "tool_use" if calls else "end_turn"}.get(turn.stop, turn.stop)
        usage = dict(
            zip(("inputTokens", "outputTokens", "totalTokens"), (*turn.usage, sum(turn.usage)), strict=True)
        )
        stop, metadata = {"stopReason": reason}, {"usage": usage, "metrics": {"latencyMs": 7}}
        whole = {"output": {"message": {"role": "assistant", "content": content}}, **stop, **metadata}
        return whole, [
            {"messageStart": {"role": "assistant"}},
            *events,
            {"messageStop": stop},
            {"metadata": metadata},
        ]

    def _block(self, step, binding):
        """A block, its start if it has one, and its deltas."""
        match step:
            case Text(text):
                return {"text": text}, None, [{"text": piece} for piece in halves(text)]
            case Reasoning(text):
                signed = {"signature": binding.sign(text)}
                deltas = [
                    {"reasoningContent": each} for each in [*({"text": p} for p in halves(text)), signed]
                ]
                return {"reasoningContent": {"reasoningText": {"text": text, **signed}}}, None, deltas
            case Call():
                call_id = random_id("tooluse_") if step.id is None else step.id
                head = {"toolUseId": call_id, "name": step.name, **step.extra}
                deltas = [{"toolUse": {"input": piece}} for piece in halves(step.json)]
                return {"toolUse": head | {"input": step.arguments}}, {"toolUse": head}, deltas
        ((kind, value),) = step.value.items()
        if kind not in ("toolUse", "toolResult"):
            return step.value, None, [step.value]
        head = {key: field for key, field in value.items() if key not in ("input", "content")}
        delta = {"input": json.dumps(value["input"])} if kind == "toolUse" else value["content"]
        return step.value, {kind: head}, [{kind: delta}]


def fields_of(events, name):
    return [event[name] for event in events if name in event]


def check_stream(events):
    names = [name for event in events for name in event if name != "ping"]
    assert names[0] == "messageStart" and names[-2:] == ["messageStop", "metadata"], "start and end"
    assert sum(name.startswith(("message", "metadata")) for name in names) == 3, "one lifecycle"
    of_blocks = [
        fields for event in events for name, fields in event.items() if name.startswith("contentBlock")
    ]
    opened = list(dict.fromkeys(fields["contentBlockIndex"] for fields in of_blocks))
    stops = [fields["contentBlockIndex"] for fields in fields_of(events, "contentBlockStop")]
    assert sorted(opened) == sorted(stops) == list(range(len(stops))), "indexes"
    starts = fields_of(events, "contentBlockStart")
    calls = [
        each["contentBlockIndex"] for each in starts if "type" not in each["start"].get("toolUse", ["type"])
    ]
    assert calls == list(range(len(stops) - len(calls), len(stops))), "calls last"


def blocks_in(events):
    """Adds up a stream, as each client of Converse has to."""
    blocks = {}
    for event in events:
        ((name, fields),) = event.items()
        if name == "contentBlockStart":
            blocks[fields["contentBlockIndex"]] = {
                kind: dict(value) for kind, value in fields["start"].items()
            }
        elif name == "contentBlockDelta":
            ((kind, piece),) = fields["delta"].items()
            block = blocks.setdefault(fields["contentBlockIndex"], {})
            if kind == "toolResult":
                block[kind]["content"] = piece
                continue
            holder, piece = (block, {kind: piece}) if kind == "text" else (block.setdefault(kind, {}), piece)
            if kind == "reasoningContent" and "redactedContent" not in piece:
                holder = holder.setdefault("reasoningText", {})
            for key, text in piece.items():
                holder[key] = holder.get(key, "") + text
    for use in fields_of(blocks.values(), "toolUse"):
        use["input"] = json.loads(use.get("input") or "{}")
    return list(blocks.values())


class AwsError(Exception):
    """What botocore raised, with the response as the other SDKs give it."""

    def __init__(self, error, response):
        super().__init__(error)
        self.response, self.status_code = response, response.status_code


@cache
def shared_client():
    """Making one takes longer than a test. It sends through the calling agent's own connection."""
    from botocore import UNSIGNED
    from botocore.awsrequest import AWSResponse
    from botocore.config import Config

    def send(request, **_):
        agent = _agent.get()
        assert request.url.endswith(agent.path)
        agent.response = reply = agent.http.send(agent.prepare(path=agent.base + agent.path), stream=True)
        return AWSResponse(
            request.url, reply.status_code, reply.headers, SimpleNamespace(stream=reply.iter_bytes)
        )

    config = Config(signature_version=UNSIGNED, retries={"total_max_attempts": 1}, parameter_validation=False)
    client = aws.session().create_client("bedrock-runtime", "us-east-1", config=config)
    client.meta.events.register("before-send", send)
    return client


class ConverseAgent(Agent):
    """It has a Bedrock API key. tests/tenancy/test_aws_signing.py has the clients that sign."""

    api, history_key = "converse", "messages"
    provider_side, path = Converse, f"/model/{quote(MODEL)}/converse"
    check_stream, read_events = staticmethod(check_stream), staticmethod(aws.events_of)
    tool = {"toolSpec": {"name": "bash", "inputSchema": {"json": SCHEMA}}}  # noqa: RUF012

    def __init__(self, target, stream=False, model=MODEL, **options):
        super().__init__(target, stream, **options)
        self.model, self.path = model, f"/model/{quote(model, safe='')}/converse{'-stream' * bool(stream)}"
        del self.params["model"]

    @staticmethod
    def sdk_error():
        return AwsError

    @property
    def credentials(self):
        return {"authorization": f"Bearer {self.key}"}

    def body(self):
        params = dict(self.params)
        config = {"toolConfig": {"tools": params.pop("tools")}} if "tools" in params else {}
        return {**config, **params, "messages": self.history}

    def model_message(self, text):
        return {"role": "assistant", "content": [{"text": text}]}

    def request(self):
        from botocore.exceptions import ClientError

        _agent.set(self)
        self.response = None
        try:
            if not self.stream:
                return shared_client().converse(modelId=self.model)
            events = list(shared_client().converse_stream(modelId=self.model)["stream"])
        except ClientError as error:
            raise AwsError(error, self.response) from None
        finally:
            if self.response:
                self.response.close()
        (stop,), (metadata,) = fields_of(events, "messageStop"), fields_of(events, "metadata")
        return {
            "output": {"message": {"role": "assistant", "content": blocks_in(events)}},
            **stop,
            **metadata,
        }

    def take(self, body):
        message, usage, reason = body["output"]["message"], body["usage"], body["stopReason"]
        self.history.append(message)
        uses = [use for use in fields_of(message["content"], "toolUse") if "type" not in use]
        calls = [Part("call", json.dumps(use["input"]), use["toolUseId"], use["name"]) for use in uses]
        tokens = usage["inputTokens"], usage["outputTokens"]
        assert usage["totalTokens"] == sum(tokens)
        return Answer(text_of(message["content"]), calls, STOPS.get(reason, reason), tokens, body)

    def results(self, calls):
        results = [{"toolUseId": call.id, "content": [{"text": f"ran {call.command}"}]} for call in calls]
        return [{"role": "user", "content": [{"toolResult": result} for result in results]}]

    def partial_echo(self):
        return [{"role": "assistant", "content": blocks_in(self.events)}]

    def say(self, text):
        self.history.append({"role": "user", "content": [{"text": text}] if isinstance(text, str) else text})
        return self
