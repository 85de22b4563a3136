"""The OpenHands SDK, with native calls turned off."""

import os

from openhands.sdk import LLM, Agent, Conversation, Tool
from openhands.tools.terminal import TerminalTool

llm = LLM(model="openai/local", api_key="sk-dummy", native_tool_calling=False)
agent = Agent(llm=llm, tools=[Tool(name=TerminalTool.name, params={"terminal_type": "subprocess"})])
conversation = Conversation(agent=agent, workspace=os.getcwd())
conversation.send_message("Go.")
conversation.run()
