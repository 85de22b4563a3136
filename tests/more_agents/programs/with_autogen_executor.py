"""AutoGen's code executor, in a team with the agent that writes the code."""

import asyncio

from autogen_agentchat.agents import CodeExecutorAgent
from autogen_agentchat.conditions import TextMentionTermination
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_ext.agents.magentic_one._magentic_one_coder_agent import MagenticOneCoderAgent
from autogen_ext.code_executors.local import LocalCommandLineCodeExecutor
from autogen_ext.models.openai import OpenAIChatCompletionClient


async def main():
    coder = MagenticOneCoderAgent("coder", OpenAIChatCompletionClient(model="gpt-4.1"))
    executor = CodeExecutorAgent("executor", LocalCommandLineCodeExecutor(work_dir="."))
    team = RoundRobinGroupChat([coder, executor], termination_condition=TextMentionTermination("made."))
    print((await team.run(task="Go.")).messages[-1].content)


asyncio.run(main())
