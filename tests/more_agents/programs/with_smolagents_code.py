"""smolagents' CodeAgent, whose tools are functions in the code that the model writes."""

import subprocess
import sys

from smolagents import CodeAgent, OpenAIModel, tool


@tool
def shell(command: str) -> str:
    """Runs a shell command.

    Args:
        command: The command line.
    """
    return f"ran with status {subprocess.call(command, shell=True)}"


print(CodeAgent([shell], OpenAIModel("gpt-4.1"), stream_outputs="streamed" in sys.argv).run("Go."))
