"""One of smolagents' agents: with_smolagents.py ToolCallingAgent|CodeAgent"""

import subprocess
import sys

import smolagents


@smolagents.tool
def bash(command: str) -> str:
    """Runs a shell command.

    Args:
        command: The command.
    """
    return f"ran with status {subprocess.call(command, shell=True)}"


agent = getattr(smolagents, sys.argv[1])([bash], smolagents.OpenAIModel("gpt-4.1"), max_steps=8)
print(agent.run("Go."))
