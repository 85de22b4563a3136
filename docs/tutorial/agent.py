"""An agent that knows nothing of callgate. It prints each command that it gets, and runs none of them."""

import json
import os
import sys
from urllib.request import Request, urlopen

URL = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
PARAMETERS = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}
TOOLS = [{"type": "function", "function": {"name": "bash", "parameters": PARAMETERS}}]

messages = [{"role": "user", "content": sys.argv[1]}]
while messages[-1]["role"] != "assistant":
    body = json.dumps({"model": "mock", "messages": messages, "tools": TOOLS}).encode()
    with urlopen(Request(URL, body, {"Content-Type": "application/json"})) as response:
        reply = json.load(response)["choices"][0]["message"]
    messages.append(reply)
    for call in reply.get("tool_calls") or []:
        print("agent would run:", json.loads(call["function"]["arguments"])["command"])
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": "exit status 0"})
    if not reply.get("tool_calls"):
        print("model says:", reply["content"])
        if "--chat" in sys.argv and (line := input("you: ")):
            messages.append({"role": "user", "content": line})
