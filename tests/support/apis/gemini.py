"""Gemini: the provider's side, as a model that signs its turns, and the agent."""

import json
import re
import secrets
import ssl
from base64 import b64encode

from tests.support import sse
from tests.support.apis.base import SCHEMA, Agent, Answer, ProviderSide
from tests.support.script import Call, Native, Part, Reasoning, Refused, Text, halves, random_id

MODEL = "/v1beta/models/scripted"
STOPS = {"STOP": "end", "MAX_TOKENS": "length", "SAFETY": "content_filter"}
PLANTED = ("novel", "deep")  # Keys that tests add to a call.
UNUSED_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def chunk(*parts, finish=None, index=0, **fields):
    candidate = {"content": {"role": "model", "parts": list(parts)}, "index": index}
    candidates = [candidate | ({"finishReason": finish} if finish else {})]
    return {"candidates": candidates, "modelVersion": "scripted", "responseId": "r1", **fields}


def function_call(call):
    """Arguments that are no JSON object go as a string, as some gateways send them."""
    fields = {"name": call.name, "args": call.arguments} | ({"id": call.id} if call.id else {})
    return {"functionCall": fields, **call.extra}


def parts_in(chunks, index=0):
    candidates = [each for chunk in chunks for each in chunk.get("candidates", [])]
    return [p for each in candidates if each.get("index", 0) == index for p in each["content"]["parts"]]


def validate(kind, value):
    """With the SDK's own types, which refuse unknown keys."""
    from google.genai import types

    getattr(types, kind).model_validate_json(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def _known(part):
    return {key: value for key, value in part.items() if key not in PLANTED}


class Gemini(ProviderSide):
    model_routes = (":generateContent", ":streamGenerateContent")
    history_routes = (":countTokens", "/cachedContents")

    def __init__(self):
        self.signs = True
        self._signed = {}  # Each signature, and the call that it was given with.

    def error(self, message):
        return {"error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}}

    def error_event(self, failure):
        error = {"error": {"code": 503, "message": failure.message, "status": "UNAVAILABLE"}}
        return json.dumps(error, indent=2).encode() + b"\n"

    def streams(self, request):
        return ":streamGenerateContent" in request.path

    def answer_history_route(self, request, route):
        made = {"name": f"cachedContents/{secrets.token_hex(6)}"}
        return {"totalTokens": len(request.history)} if route == ":countTokens" else made

    def other_route(self, request, path):
        account = {"currentTier": {"id": "standard-tier"}, "cloudaicompanionProject": "scripted"}
        return account if path.endswith(":loadCodeAssist") else None

    def read(self, request):
        body = request.body.get("request") or request.body.get("generateContentRequest") or request.body
        system = body.get("systemInstruction", {}).get("parts", [])
        parts, owed, before = [Part("system", part["text"]) for part in system], [], "user"
        for content in body["contents"]:
            validate("Content", {"role": content.get("role"), "parts": list(map(_known, content["parts"]))})
            if not content["parts"]:
                raise Refused("contents.parts must not be empty.")
            if content.get("role") != "model":
                parts += self._read_user(content["parts"], owed)
                owed = []
            elif owed and before != "model":
                break
            else:
                for part in content["parts"]:
                    self._read_model(part, parts, owed)
            before = content.get("role")
        if owed:
            raise Refused(
                "Please ensure that a function response turn comes right after a function call turn."
            )
        return parts

    def _read_model(self, part, parts, owed):
        if call := part.get("functionCall"):
            signature = part.get("thoughtSignature", "").translate(str.maketrans("-_", "+/"))
            if self._signed.get(signature, call["name"]) != call["name"] or (
                signature in self._signed and owed
            ):
                raise Refused("Corrupted thought signature.")
            if not (owed or signature) and self.signs and "id" not in call:
                raise Refused("Function call is missing a thought_signature in functionCall parts.")
            parts.append(
                Part(
                    "call", json.dumps(call.get("args", {})), call.get("id") or f"#{len(parts)}", call["name"]
                )
            )
            owed.append(parts[-1])
        elif text := part.get("text"):
            kind = "reasoning" if part.get("thought") else "text"
            if parts and parts[-1].kind == kind:
                parts[-1].text += text
            else:
                parts.append(Part(kind, text))

    def _read_user(self, sent, owed):
        results = [part["functionResponse"] for part in sent if "functionResponse" in part]
        if len(results) != len(owed):
            wanted = "the number of function response parts is equal to the number of function call parts"
            raise Refused(f"Please ensure that {wanted}: {results}")
        parts = []
        for call, result in zip(owed, results, strict=True):
            if (result["name"], result.get("id", call.id)) != (call.name, call.id):
                raise Refused(f"A function response does not answer its call: {result}")
            first, *others = [*result["response"].values()] or [""]
            is_text = isinstance(first, str) and not others
            parts.append(Part("result", first if is_text else json.dumps(result["response"]), call.id))
        texts = [part["text"] for part in sent if "text" in part]
        return parts + [Part("user", "".join(texts))] * bool(texts or not results)

    def _signature(self, call):
        signature = b64encode(b"\xfb\xff" + secrets.token_bytes(60)).decode()
        if call:
            self._signed[signature] = call.name
        return {"thoughtSignature": signature}

    def answer(self, request, turn):
        """Of parallel calls only the first is signed, and none that has an id from the script."""
        parts, events = [], []
        calls = [step for step in turn.steps if isinstance(step, Call)]
        for step in turn.steps:
            match step:
                case Text(text) | Reasoning(text):
                    thought = {"thought": True} if isinstance(step, Reasoning) else {}
                    parts.append({"text": text, **thought})
                    events += [chunk({"text": piece, **thought}) for piece in halves(text)]
                case Call():
                    is_signed = self.signs and step is calls[0] and not step.id
                    parts.append(function_call(step) | (self._signature(step) if is_signed else {}))
                    events += [chunk(parts[-1]), *filter(None, [step.midway])]
                case Native(part):
                    parts.append(part)
                    events.append(chunk(part))
                case _:
                    events.append(step)
        signature = self._signature(None) if self.signs and parts and not calls else {}
        if signature:
            parts[-1] = parts[-1] | signature
        read, written = turn.usage
        usage = {"promptTokenCount": read, "candidatesTokenCount": written, "totalTokenCount": read + written}
        end = {"finish": {"length": "MAX_TOKENS"}.get(turn.stop, turn.stop or "STOP"), "usageMetadata": usage}
        events.append(chunk({"text": "", **signature}, **end))
        reply_id = random_id("")

        def sent(event):
            if not isinstance(event, dict):
                return event
            event = event | {"responseId": reply_id}
            return {"response": event, "traceId": reply_id} if "v1internal:" in request.path else event

        return sent(chunk(*parts, **end)), list(map(sent, events))


def events_of(raw):
    """An error stands last, with no `data:`."""
    error = re.search(rb'(?m)^\{\s*"error"(?s:.*)\}\n\Z', raw)
    return sse.events_of(raw) + ([json.loads(error[0])] if error else [])


def check_stream(events):
    assert len({repr(event.get("responseId")) for event in events} - {"None"}) <= 1, "one id"
    candidates = [each for event in events for each in event.get("candidates", [])]
    for index in {each.get("index", 0) for each in candidates}:
        own = [each for each in candidates if each.get("index", 0) == index]
        assert own[-1].get("finishReason") and not any(e.get("finishReason") for e in own[:-1]), (
            "one stop reason"
        )
        assert all(each["content"]["parts"] for each in own), "a part in each chunk"
        parts = parts_in(events, index)
        first = next((at for at, part in enumerate(parts) if part.get("functionCall")), len(parts))
        assert not any(part.get("text") for part in parts[first:]), "calls after all text"


class GeminiAgent(Agent):
    api, history_key = "gemini", "contents"
    provider_side, path = Gemini, f"{MODEL}:generateContent"
    check_stream, read_events = staticmethod(check_stream), staticmethod(events_of)
    tool = {"functionDeclarations": [{"name": "bash", "parametersJsonSchema": SCHEMA}]}  # noqa: RUF012

    def __init__(self, target, stream=False, model="scripted", **options):
        super().__init__(target, stream, **options)
        self.model = model
        del self.params["model"]
        self.path = (
            f"/v1beta/models/{model}:{'streamGenerateContent?alt=sse' if stream else 'generateContent'}"
        )

    @staticmethod
    def sdk_error():
        from google.genai.errors import APIError

        return APIError

    @property
    def credentials(self):
        return {"x-goog-api-key": self.key}

    @property
    def client(self):
        from google import genai

        unverified = {"verify": UNUSED_TLS, "ssl": UNUSED_TLS}  # Loading the roots takes longer than a test.
        options = {
            "httpx_client": self.http,
            "api_version": "v1beta",
            "client_args": unverified,
            "async_client_args": unverified,
        }
        return genai.Client(api_key=self.key, vertexai=False, http_options=options)

    def request(self):
        http = {
            "base_url": self.target.origin + self.base,
            "headers": self.headers,
            "extra_body": self.params,
        }
        config = {"http_options": http, "automatic_function_calling": {"disable": True}}
        client = self.client  # Once it is collected, it sends nothing more.
        options, models = {"model": self.model, "contents": self.history, "config": config}, client.models
        chunks = (
            models.generate_content_stream(**options) if self.stream else [models.generate_content(**options)]
        )
        chunks = [each.model_dump(mode="json", by_alias=True, exclude_none=True) for each in chunks]
        return {**chunks[-1], "chunks": chunks}

    def take(self, body):
        """As the SDK's own chats do, it keeps each chunk as an item."""
        candidates = [each["candidates"][0] for each in body["chunks"] if each.get("candidates")]
        self.history += [each["content"] for each in candidates]
        parts = parts_in(body["chunks"])
        sent = [part["functionCall"] for part in parts if "functionCall" in part]
        calls = [
            Part("call", json.dumps(call.get("args", {})), call.get("id", ""), call["name"]) for call in sent
        ]
        text = "".join(part.get("text", "") for part in parts if not part.get("thought"))
        reason, usage = candidates[-1].get("finishReason"), body.get("usageMetadata")
        stop = "calls" if calls and reason == "STOP" else STOPS.get(reason, reason)
        return Answer(
            text, calls, stop, usage and (usage["promptTokenCount"], usage["candidatesTokenCount"]), body
        )

    def results(self, calls):
        sent = [{"name": call.name, "response": {"output": f"ran {call.command}"}} for call in calls]
        sent = [each | ({"id": call.id} if call.id else {}) for each, call in zip(sent, calls, strict=True)]
        return [{"role": "user", "parts": [{"functionResponse": each} for each in sent]}]

    def partial_echo(self):
        """As Gemini CLI keeps it: the text joined, and no thoughts."""
        texts = [part.get("text", "") for part in parts_in(self.events) if not part.get("thought")]
        return [self.model_message("".join(texts))]

    def say(self, text):
        self.history.append({"role": "user", "parts": [{"text": text}] if isinstance(text, str) else text})
        return self

    def model_message(self, text):
        return {"role": "model", "parts": [{"text": text}]}

    def drop_last_call(self):
        super().drop_last_call()
        self.history[-1]["parts"] = self.history[-1]["parts"] or [{"text": ""}]

    def body(self):
        return {**self.params, "contents": self.history}
