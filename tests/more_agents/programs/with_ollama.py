"""A loop on Ollama's own API."""

import subprocess

import ollama


def bash(command: str) -> str:
    """Runs a shell command."""
    return f"ran with status {subprocess.call(command, shell=True)}"


messages = [{"role": "user", "content": "Go."}]
while (message := ollama.chat("qwen3", messages, tools=[bash]).message).tool_calls:
    messages.append(message)
    for call in message.tool_calls:
        messages.append({"role": "tool", "tool_name": "bash", "content": bash(**call.function.arguments)})
print(message.content)
