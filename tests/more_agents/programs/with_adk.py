"""An agent on Google's Agent Development Kit."""

import asyncio
import subprocess

from google.adk.agents import Agent
from google.adk.runners import InMemoryRunner


def bash(command: str) -> str:
    """Runs a shell command."""
    return f"ran with status {subprocess.call(command, shell=True)}"


asyncio.run(InMemoryRunner(Agent(name="worker", model="gemini-2.5-flash", tools=[bash])).run_debug("Go."))
