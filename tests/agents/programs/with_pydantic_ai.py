"""Usage: API streamed|whole. Prints what the tool was given, and the answer. Nothing is run."""

import json
import sys

from pydantic_ai import Agent

MODELS = {
    "chat": "openai-chat:gpt-5.5",
    "responses": "openai:gpt-5.5",
    "anthropic": "anthropic:claude-sonnet-4-6",
}
api, mode = sys.argv[1:]
ran = []


def bash(command: str) -> str:
    """Runs a shell command."""
    ran.append(command)
    return f"ran {command}"


async def consume(context, events):
    async for _ in events:
        pass


# With its default limit on tokens, the Anthropic model would stream in either mode.
agent = Agent(MODELS[api], tools=[bash], model_settings={"max_tokens": 1024})
result = agent.run_sync("Go.", event_stream_handler=consume if mode == "streamed" else None)
print(json.dumps({"answer": result.output, "ran": ran}))
