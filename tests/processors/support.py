"""What the tests of processors share. Every key and number here is made up."""

import json
import re
from pathlib import Path

from tests.support.apis.gemini import parts_in
from tests.support.marks import MESSAGES, on_clouds
from tests.support.program import eventually
from tests.support.script import Turn

CUSTOM = Path(__file__).with_name("custom.py")
EMAIL = "ann.lee@example.com"
CARD = "4111 1111 1111 1111"
TOKEN = "ghp_" + "R4nd0mT0k3nV4lu3F0rT3st1ngOnly7391xq"
BLOCKED = ("content_filter", "refusal")
NOTICE = re.compile(r"callgate blocked this (request|reply)\. (.*) \[callgate:blocked ([\w.-]+) (\w{16})\]$")


def custom(name, **options):
    return {f"{CUSTOM}:{name}": options}


def placeholder(label, request):
    """The first placeholder of a kind that the provider was sent."""
    return re.search(rf"\[{label}_[0-9a-f]{{12}}\]", request.raw.decode())[0]


def said(request, kind):
    return [part.text for part in request.history if part.kind == kind]


def answer_with(agent, answer, text):
    """Gives the answer's one call the result `text`."""
    [result] = agent.results(answer.calls)
    holder = result["content"][0] if agent.api in MESSAGES else result
    if agent.api == "converse":
        result["content"][0]["toolResult"]["content"] = [{"text": text}]
        holder = {}
    if agent.api == "gemini":
        holder = result["parts"][0]["functionResponse"]["response"]
    holder["output" if "output" in holder else "content"] = text
    agent.history.append(result)


def arguments(answer):
    [call] = answer.calls
    return json.loads(call.text)


def with_system(agent, text):
    if agent.api in ("chat", "ollama"):
        agent.history.append({"role": "system", "content": text})
    elif agent.api == "converse":
        agent.params["system"] = [{"text": text}]
    elif agent.api == "gemini":
        agent.params["systemInstruction"] = {"parts": [{"text": text}]}
    else:
        agent.params["instructions" if agent.api == "responses" else "system"] = text
    return agent


def wanting_json(agent):
    schema = {"type": "json_schema", "schema": {"type": "object"}}
    agent.params |= on_clouds(
        {
            "chat": {"response_format": {"type": "json_object"}},
            "responses": {"text": {"format": {"type": "json_object"}}},
            "anthropic": {"output_config": {"format": schema}},
            "gemini": {"generationConfig": {"responseMimeType": "application/json"}},
            "ollama": {"format": "json"},
            "converse": {"outputConfig": {"textFormat": schema}},
        }
    )[agent.api]
    del agent.params["tools"]
    return agent


def system_of(request):
    return "\n".join(said(request, "system")) or request.body.get("instructions")


def pausing_midway(text, pause):
    """A streamed turn that waits between the two halves of its text."""

    def edit(events):
        at = next(at for at, event in enumerate(events) if streamed_text(f"data: {json.dumps(event)}"))
        return [*events[: at + 1], pause, *events[at + 1 :]]

    return Turn(text, edit=edit)


def logged(proxy, model, count=1):
    """The processors' entries for the requests that named `model`."""

    def entries():
        found = [entry for entry in proxy.log(containing=model) if entry["kind"] == "processor"]
        return len(found) >= count and sorted(found, key=lambda entry: entry["seq"])

    return eventually(entries)


def streamed_text(event):
    """The text in one line of a stream, on any API."""
    if not event.startswith(("data: {", "{")):
        return ""
    data = json.loads(event.removeprefix("data:"))
    if "contentBlockDelta" in data:
        return data["contentBlockDelta"]["delta"].get("text", "")
    if "done" in data:
        return data["message"]["content"]
    if "candidates" in data:
        return "".join(part.get("text", "") for part in parts_in([data]) if not part.get("thought"))
    if data.get("choices"):
        return data["choices"][0]["delta"].get("content") or ""
    if data.get("type") == "response.output_text.delta":
        return data["delta"]
    return data["delta"].get("text", "") if data.get("type") == "content_block_delta" else ""


def lines_of(agent):
    """Starts the agent's next request now, and gives a line for each event as it arrives."""

    def lines(reply):
        count = 0
        for _ in reply.iter_bytes():
            events = agent.events
            yield from (f"data: {json.dumps(event)}" for event in events[count:])
            count = len(events)

    return lines(agent.open())


def read_until(lines, wanted):
    """Reads a stream until its text holds `wanted`, and returns the text."""
    text = ""
    for line in lines:
        text += streamed_text(line)
        if wanted in text:
            return text
    raise AssertionError(f"the stream ended after {text!r}")
