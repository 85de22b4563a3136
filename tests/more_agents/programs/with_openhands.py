"""An OpenHands agent with a terminal: with_openhands.py MODEL"""

import sys

from openhands.sdk import LLM, Agent, Conversation, Tool
from openhands.tools.terminal import TerminalTool

terminal = Tool(name=TerminalTool.name, params={"terminal_type": "subprocess"})
conversation = Conversation(
    Agent(llm=LLM(model=sys.argv[1], api_key="sk-dummy"), tools=[terminal]), workspace="."
)
conversation.send_message("Go.")
conversation.run()
conversation.close()
