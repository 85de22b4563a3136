"""A crew of one: with_crewai.py MODEL"""

import subprocess
import sys

from crewai import Agent, Crew, Task
from crewai.tools import tool


@tool("bash")
def bash(command: str) -> str:
    """Runs a shell command."""
    return f"ran with status {subprocess.call(command, shell=True)}"


worker = Agent(role="Worker", goal="Make files", backstory="Careful", tools=[bash], llm=sys.argv[1])
job = Task(description="Go.", expected_output="A report", agent=worker)
print(Crew(agents=[worker], tasks=[job]).kickoff())
