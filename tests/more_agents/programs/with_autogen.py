"""AutoGen's AssistantAgent."""

import asyncio
import subprocess

from autogen_agentchat.agents import AssistantAgent
from autogen_ext.models.openai import OpenAIChatCompletionClient


def bash(command: str) -> str:
    """Runs a shell command."""
    return f"ran with status {subprocess.call(command, shell=True)}"


agent = AssistantAgent(
    "worker", OpenAIChatCompletionClient(model="gpt-4.1"), tools=[bash], max_tool_iterations=9
)
print(asyncio.run(agent.run(task="Go.")).messages[-1].to_text())
