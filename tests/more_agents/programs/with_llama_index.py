"""LlamaIndex's FunctionAgent, which does not read OPENAI_BASE_URL."""

import asyncio
import subprocess

from llama_index.core.agent.workflow import FunctionAgent
from llama_index.llms.openai import OpenAI


def bash(command: str) -> str:
    """Runs a shell command."""
    return f"ran with status {subprocess.call(command, shell=True)}"


async def main():
    print(await FunctionAgent(tools=[bash], llm=OpenAI(model="gpt-4.1")).run("Go."))


asyncio.run(main())
