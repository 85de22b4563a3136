"""An agent on Google's Agent Development Kit."""

import asyncio
import subprocess
import sys

from google.adk.agents import Agent
from google.adk.agents.run_config import RunConfig, StreamingMode
from google.adk.runners import InMemoryRunner


def bash(command: str) -> str:
    """Runs a shell command."""
    return f"ran with status {subprocess.call(command, shell=True)}"


runner = InMemoryRunner(Agent(name="worker", model="gemini-2.5-flash", tools=[bash]))
asyncio.run(runner.run_debug("Go.", run_config=RunConfig(streaming_mode=StreamingMode[sys.argv[1]])))
