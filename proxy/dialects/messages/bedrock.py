"""Messages in Bedrock's InvokeModel. The path has the model, and each event is in base 64 in an AWS frame."""

import re
from base64 import b64decode, b64encode

import msgspec

from policy.types import Json
from proxy.common.errors import ProxyError, unreadable
from proxy.common.jsontext import loads, to_json
from proxy.dialects import aws
from proxy.dialects.dialect import Dialect, Endpoint, RouteKind
from proxy.dialects.event_stream import EventStream, event_frame
from proxy.dialects.fast_path import DECODE_ERRORS
from proxy.dialects.messages.reply import MessagesReply
from proxy.dialects.messages.request import MessagesRequest

_VERSION_KEY = b'"anthropic_version"'
_METRICS = "amazon-bedrock-invocationMetrics"
# Each model family has a body of its own. These keys are those of embeddings, ranking and pictures.
_NO_TEXT_KEYS = frozenset({"inputText", "inputImage", "input_type", "inputType", "taskType", "documents"})
_TEXT_KEYS = frozenset({"messages", "message", "prompt", "tools", "toolConfig", "textGenerationConfig"})
_TITAN_TEXT = re.compile(r"amazon\.titan-t")  # It takes `inputText` too.


class _Chunk(msgspec.Struct, gc=False):
    data: bytes = msgspec.field(name="bytes")


_chunk = msgspec.json.Decoder(_Chunk).decode


class ChunkStream(EventStream):
    @staticmethod
    def unwrap(event_type: bytes, payload: bytes) -> bytes:
        if event_type != b"chunk":
            return b""
        try:
            event = _chunk(payload).data.lstrip()
        except DECODE_ERRORS:
            event = b""
        if not event.startswith(b"{"):
            raise unreadable("a chunk does not hold a JSON object in base 64")
        return event

    def frame(self, payload: bytes, name: str = "") -> bytes:
        return event_frame("chunk", b'{"bytes":"%b"}' % b64encode(payload))


class InvokeRequest(MessagesRequest):
    framing = ChunkStream

    def read_outline(self) -> None:
        self._counts_tokens = self.path.endswith("/count-tokens")
        if self._counts_tokens:
            try:
                self.body = b64decode(loads(self.body)["input"]["invokeModel"]["body"])
            except (ValueError, LookupError, TypeError):
                raise ProxyError(400, "invalid_request", "input.invokeModel.body is not base 64") from None
        super().read_outline()
        self.model = aws.model_in(self.path)

    @property
    def wants_stream(self) -> bool:
        return self.path.endswith("-stream")

    def outgoing(self) -> Json:
        document = super().outgoing()
        if self._counts_tokens:
            return {"input": {"invokeModel": {"body": b64encode(to_json(document)).decode()}}}
        return document


class InvokeReply(MessagesReply):
    def stop_event(self) -> Json:
        """Some clients read their token counts here."""
        event = super().stop_event()
        if _METRICS in event:
            return event | {_METRICS: self.total_usage(event[_METRICS], "outputTokenCount")}
        return event

    def error_event(self, error: ProxyError) -> bytes:
        return aws.error_frame(error)


def _other_familys_keys(body: bytes) -> set[str]:
    """Empty for Anthropic's body, and for one that is no JSON object."""
    # The SDKs write the version last.
    if (_VERSION_KEY in body[-4096:] or _VERSION_KEY in body) and b'"messages"' in body:
        return set()
    try:
        document = loads(body)
    except ValueError:
        return set()
    return set(document) if isinstance(document, dict) else set()


def _writes_no_text(path: str, body: bytes) -> bool:
    keys, model = _other_familys_keys(body), aws.model_in(path)
    if re.search(r"(^|[./])stability\.", model):  # Its `prompt` asks for a picture.
        return bool(keys)
    return bool(keys & _NO_TEXT_KEYS) and not (keys & _TEXT_KEYS or _TITAN_TEXT.search(model))


_INVOKE = aws.MODEL_ROUTE + "invoke(-with-response-stream)?"
DIALECT = Dialect(
    name="bedrock",
    vendor=aws.BEDROCK,
    endpoints=(
        Endpoint("POST", aws.MODEL_ROUTE + "invoke", RouteKind.PASSED, _writes_no_text),
        Endpoint("POST", _INVOKE, RouteKind.UNJUDGED, lambda _, body: bool(_other_familys_keys(body))),
        Endpoint("POST", _INVOKE, RouteKind.JUDGED),
        Endpoint("POST", aws.MODEL_ROUTE + "count-tokens", RouteKind.HISTORY),
        Endpoint("GET", r"(inference-profiles|foundation-models)(/.*)?", RouteKind.PASSED),
        Endpoint("POST", r"guardrail/.+/apply|guardrail-checks/invoke", RouteKind.PASSED),
        Endpoint(".*", r"model/.+|async-invoke(/.*)?", RouteKind.UNJUDGED),
    ),
    request=InvokeRequest,
    reply=InvokeReply,
    error_body=aws.error_body,
    model_pattern=aws.MODEL,
    referenced_ids=aws.objects_in_s3,
    created_ids=lambda _: None,
)
