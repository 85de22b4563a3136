"""A hand-written loop whose address is in its code."""

import json
import subprocess

from openai import OpenAI

client = OpenAI(base_url="https://api.deepseek.com/v1", api_key="sk-dummy")
parameters = {"type": "object", "properties": {"command": {"type": "string"}}}
tools = [{"type": "function", "function": {"name": "bash", "parameters": parameters}}]
messages = [{"role": "user", "content": "Go."}]
while True:
    reply = client.chat.completions.create(model="deepseek-chat", messages=messages, tools=tools)
    messages.append(message := reply.choices[0].message)
    if not message.tool_calls:
        break
    for call in message.tool_calls:
        status = subprocess.call(json.loads(call.function.arguments)["command"], shell=True)
        messages.append({"role": "tool", "tool_call_id": call.id, "content": f"ran with status {status}"})
print(message.content)
