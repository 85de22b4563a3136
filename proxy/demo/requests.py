"""The first request of a conversation in each API, for trying a real provider."""

from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import quote

from policy.types import Json

TOOL = "get_weather"
_SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
_DESCRIBED = {"name": TOOL, "description": "Gives the weather in one city."}
_FUNCTION = {**_DESCRIBED, "parameters": _SCHEMA}


class Api(NamedTuple):
    key_variable: str  # Where the vendor's own SDK finds its key.
    first_request: Callable[[str, str, bool], tuple[str, Json]]  # From model, prompt and stream: path, body.
    headers: dict[str, str] = {}  # noqa: RUF012 - never changed


def _chat(model: str, prompt: str, stream: bool) -> tuple[str, Json]:
    tools = [{"type": "function", "function": _FUNCTION}]
    messages = [{"role": "user", "content": prompt}]
    body = {"model": model, "stream": stream, "tools": tools, "messages": messages}
    return "/v1/chat/completions", body | {"parallel_tool_calls": True}


def _responses(model: str, prompt: str, stream: bool) -> tuple[str, Json]:
    tools = [{"type": "function", **_FUNCTION}]
    body = {"model": model, "stream": stream, "tools": tools, "input": [{"role": "user", "content": prompt}]}
    return "/v1/responses", body | {"parallel_tool_calls": True}


def _messages(model: str, prompt: str, stream: bool) -> tuple[str, Json]:
    tools = [{**_DESCRIBED, "input_schema": _SCHEMA}]
    body = {"model": model, "stream": stream, "tools": tools, "max_tokens": 1024}
    return "/v1/messages", body | {"messages": [{"role": "user", "content": prompt}]}


def _gemini(model: str, prompt: str, stream: bool) -> tuple[str, Json]:
    method = "streamGenerateContent?alt=sse" if stream else "generateContent"
    contents = [{"role": "user", "parts": [{"text": prompt}]}]
    body = {"tools": [{"functionDeclarations": [_FUNCTION]}], "contents": contents}
    return f"/v1beta/models/{quote(model.removeprefix('models/'), safe='')}:{method}", body


def _converse(model: str, prompt: str, stream: bool) -> tuple[str, Json]:
    tools = [{"toolSpec": {**_DESCRIBED, "inputSchema": {"json": _SCHEMA}}}]
    body = {"toolConfig": {"tools": tools}, "messages": [{"role": "user", "content": [{"text": prompt}]}]}
    return f"/model/{quote(model, safe='')}/{'converse-stream' if stream else 'converse'}", body


def _on_bedrock(model: str, prompt: str, stream: bool) -> tuple[str, Json]:
    _, body = _messages(model, prompt, stream)
    del body["model"], body["stream"]
    path = f"/model/{quote(model, safe='')}/{'invoke-with-response-stream' if stream else 'invoke'}"
    return path, body | {"anthropic_version": "bedrock-2023-05-31"}


def _on_vertex(model: str, prompt: str, stream: bool) -> tuple[str, Json]:
    """`model` is the whole resource name, from `projects/` on."""
    _, body = _messages(model, prompt, stream)
    del body["model"]
    path = f"/v1/{quote(model, safe='/@')}:{'streamRawPredict' if stream else 'rawPredict'}"
    return path, body | {"anthropic_version": "vertex-2023-10-16"}


def _ollama(model: str, prompt: str, stream: bool) -> tuple[str, Json]:
    _, body = _chat(model, prompt, stream)
    del body["parallel_tool_calls"]
    return "/api/chat", body


APIS = {
    "chat": Api("OPENAI_API_KEY", _chat),
    "responses": Api("OPENAI_API_KEY", _responses),
    "anthropic": Api("ANTHROPIC_API_KEY", _messages, {"anthropic-version": "2023-06-01"}),
    "gemini": Api("GEMINI_API_KEY", _gemini),
    "converse": Api("AWS_BEARER_TOKEN_BEDROCK", _converse),
    "bedrock": Api("AWS_BEARER_TOKEN_BEDROCK", _on_bedrock),
    "vertex": Api("CLOUDSDK_AUTH_ACCESS_TOKEN", _on_vertex),
    "ollama": Api("OLLAMA_API_KEY", _ollama),
}
