"""A Strands agent, on Bedrock's Converse API."""

import subprocess

from strands import Agent, tool


@tool
def bash(command: str) -> str:
    """Runs a shell command."""
    return f"ran with status {subprocess.call(command, shell=True)}"


Agent(tools=[bash])("Go.")
