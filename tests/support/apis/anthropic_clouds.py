"""Anthropic Messages on Bedrock and on Vertex: the providers' sides and the agents."""

import json
import re
from base64 import b64decode, b64encode
from dataclasses import replace
from urllib.parse import quote

from tests.support import aws
from tests.support.apis.anthropic import Anthropic, AnthropicAgent
from tests.support.apis.converse import Converse
from tests.support.script import Refused

VERTEX_MODELS = "/projects/dummy/locations/us-east5/publishers/anthropic/models"


class InEnvelope(Anthropic):
    version: str
    not_in_body: tuple[str, ...]

    def read(self, request):
        if "count-tokens" not in request.path:
            if not request.body.get("anthropic_version"):
                raise Refused("anthropic_version: Field required")
            if extra := request.body.keys() & self.not_in_body:
                raise Refused(f"{extra}: Extra inputs are not permitted")
        return super().read(request)

    def answer(self, request, turn):
        return super().answer(replace(request, body={**request.body, "model": "scripted"}), turn)


def frame(event, edit=bytes):
    if isinstance(event, bytes):
        return event
    return aws.event_message(
        "chunk", aws.encoded({"bytes": b64encode(edit(aws.encoded(event))).decode(), "p": "abc"})
    )


def events_of(raw):
    events = aws.events_of(raw)
    return [
        json.loads(b64decode(e["chunk"]["bytes"])) if "chunk" in e else {"type": "error", **e} for e in events
    ]


class Bedrock(InEnvelope):
    model_routes, history_routes = ("/invoke", "/invoke-with-response-stream"), ("/count-tokens",)
    version, not_in_body = "bedrock-2023-05-31", ("model", "stream")
    stream_type = aws.STREAM_TYPE
    frame = frame_edited = staticmethod(frame)
    error, error_event, streams = Converse.error, Converse.error_event, Converse.streams

    def read(self, request):
        if not request.path.endswith("/count-tokens"):
            return super().read(request)
        ((kind, inner),) = request.body["input"].items()
        if kind == "converse":
            return Converse().read(replace(request, body=inner))
        return super().read(replace(request, body=json.loads(b64decode(inner["body"]))))

    def answer_history_route(self, request, route):
        return {"inputTokens": len(request.history)}


class Vertex(InEnvelope):
    model_routes, history_routes = (":rawPredict", ":streamRawPredict"), ("/count-tokens:rawPredict",)
    version, not_in_body = "vertex-2023-10-16", ("model",)


class CloudAgent(AnthropicAgent):
    def __init__(self, target, stream=False, model="scripted", **options):
        super().__init__(target, stream, **options)
        self.model, self.path = model, self.path_of(model, stream)
        del self.params["model"]

    @property
    def credentials(self):
        return {"authorization": f"Bearer {self.key}"}

    def body(self):
        body = {**super().body(), "anthropic_version": self.provider_side.version}
        return {key: value for key, value in body.items() if key not in self.provider_side.not_in_body}

    def request(self):
        options = {
            "model": self.model,
            "max_tokens": 1024,
            "messages": self.history,
            "extra_body": self.params,
        }
        if not self.stream:
            return self.client.messages.create(**options)
        with self.client.messages.stream(**options) as stream:
            return stream.get_final_message()


class BedrockAgent(CloudAgent):
    api, provider_side, path = "bedrock", Bedrock, "/model/scripted/invoke"
    read_events = staticmethod(events_of)

    @property
    def received(self):
        """With each chunk decoded, or no test could find a call in it."""
        return re.sub(rb'"bytes": ?"([\w+/=]+)"', lambda chunk: b64decode(chunk[1]), super().received)

    @staticmethod
    def path_of(model, stream):
        return f"/model/{quote(model, safe=':')}/invoke{'-with-response-stream' * bool(stream)}"

    @property
    def client(self):
        from anthropic import AnthropicBedrock

        return AnthropicBedrock(
            base_url=self.target.origin + self.base, aws_region="us-east-1", **self.sdk_options
        )


class VertexAgent(CloudAgent):
    api, provider_side, path = "vertex", Vertex, f"/v1{VERTEX_MODELS}/scripted:rawPredict"
    base = "/v1"

    @staticmethod
    def path_of(model, stream):
        return f"/v1{VERTEX_MODELS}/{model}:{'streamRawPredict' if stream else 'rawPredict'}"

    @property
    def client(self):
        from anthropic import AnthropicVertex

        options = self.sdk_options
        options["access_token"] = options.pop("api_key")
        return AnthropicVertex(
            base_url=self.target.origin + self.base, region="us-east5", project_id="dummy", **options
        )
