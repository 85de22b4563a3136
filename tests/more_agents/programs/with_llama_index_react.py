"""LlamaIndex's ReActAgent."""

import asyncio
import subprocess

from llama_index.core.agent.workflow import ReActAgent
from llama_index.llms.openai import OpenAI


def shell(command: str) -> str:
    """Runs a shell command."""
    return f"ran with status {subprocess.call(command, shell=True)}"


async def main():
    print(await ReActAgent(tools=[shell], llm=OpenAI(model="gpt-4.1")).run("Go."))


asyncio.run(main())
