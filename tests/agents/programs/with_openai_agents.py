"""Usage: API streamed|whole. Prints what the tool was given, and the answer. Nothing is run."""

import asyncio
import json
import sys

from agents import Agent, Runner, function_tool, set_default_openai_api, set_tracing_disabled

api, mode = sys.argv[1:]
ran = []


@function_tool
def bash(command: str) -> str:
    """Runs a shell command."""
    ran.append(command)
    return f"ran {command}"


async def main():
    set_tracing_disabled(True)
    set_default_openai_api({"chat": "chat_completions", "responses": "responses"}[api])
    agent = Agent(name="worker", model="gpt-5.5", tools=[bash])
    if mode == "whole":
        return await Runner.run(agent, "Go.")
    result = Runner.run_streamed(agent, "Go.")
    async for _ in result.stream_events():
        pass
    return result


print(json.dumps({"answer": asyncio.run(main()).final_output, "ran": ran}))
