"""Usage: API streamed|whole. Prints what the tool was given, and the answer. Nothing is run."""

import json
import sys

from langchain.agents import create_agent
from langchain.chat_models import init_chat_model

api, mode = sys.argv[1:]
ran = []


def bash(command: str) -> str:
    """Runs a shell command."""
    ran.append(command)
    return f"ran {command}"


if api == "anthropic":
    model = init_chat_model("anthropic:claude-sonnet-4-6")
else:
    model = init_chat_model("openai:gpt-5.5", use_responses_api=api == "responses")
agent, task = create_agent(model, [bash]), {"messages": [{"role": "user", "content": "Go."}]}
if mode == "whole":
    state = agent.invoke(task)
else:
    *_, (_, state) = agent.stream(task, stream_mode=["messages", "values"])
print(json.dumps({"answer": state["messages"][-1].text, "ran": ran}))
