"""An agent that writes calls as text, as mini-swe-agent does, on any API's SDK."""

import re

TEACHING = "Put your one command in a block:\n```mswea_bash_command\nyour_command\n```\nGo."
BLOCK = re.compile(r"```mswea_bash_command\s*\n(.*?)\n```", re.S)


def block(command):
    return f"```mswea_bash_command\n{command}\n```"


def without_tools(agent):
    del agent.params["tools"]
    return agent


def work(agent, prompt=TEACHING):
    """Records each command in the model's text as run, until there is none. Returns the last answer."""
    agent.say(prompt)
    while commands := BLOCK.findall((answer := agent.ask()).text):
        agent.ran += commands
        agent.say(f"<returncode>0</returncode>\n<output>\nran {' and '.join(commands)}\n</output>")
    return answer
