"""A loop on LiteLLM, which finds the address from the name of the model: with_litellm.py MODEL"""

import json
import subprocess
import sys

import litellm

parameters = {"type": "object", "properties": {"command": {"type": "string"}}}
tools = [{"type": "function", "function": {"name": "bash", "parameters": parameters}}]
messages = [{"role": "user", "content": "Go."}]
while True:
    reply = litellm.completion(model=sys.argv[1], messages=messages, tools=tools)
    messages.append(message := reply.choices[0].message)
    if not message.tool_calls:
        break
    for call in message.tool_calls:
        status = subprocess.call(json.loads(call.function.arguments)["command"], shell=True)
        messages.append({"role": "tool", "tool_call_id": call.id, "content": f"ran with status {status}"})
print(message.content)
