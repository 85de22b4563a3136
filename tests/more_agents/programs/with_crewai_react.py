"""CrewAI in ReAct mode, as with a model that has no native calls."""

import subprocess

from crewai import LLM, Agent, Crew, Task
from crewai.tools import tool


@tool("shell")
def shell(command: str) -> str:
    """Runs a shell command."""
    return f"ran with status {subprocess.call(command, shell=True)}"


llm = LLM("openai/gpt-4.1")
type(llm).supports_function_calling = lambda self: False
agent = Agent(role="Maker", goal="Make files", backstory="Careful.", tools=[shell], llm=llm)
print(Crew(agents=[agent], tasks=[Task(description="Go.", expected_output="A word", agent=agent)]).kickoff())
