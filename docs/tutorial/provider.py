"""A mock Chat Completions provider. Its model calls the command that it is given, and quotes the result."""

import json
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer

PORT = 8700


def reply_to(messages: list[dict[str, str]]) -> dict[str, object]:
    message = messages[0] if "the user approved" in messages[-1]["content"] else messages[-1]
    if message["role"] == "tool":
        return {"role": "assistant", "content": f"The tool answered: {message['content']}"}
    function = {"name": "bash", "arguments": json.dumps({"command": message["content"]})}
    call = {"id": f"call_{uuid.uuid4().hex}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = reply_to(request["messages"])
        choice = {"index": 0, "message": reply, "finish_reason": "stop" if reply["content"] else "tool_calls"}
        body = json.dumps({"id": uuid.uuid4().hex, "object": "chat.completion", "choices": [choice]})
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())


if __name__ == "__main__":
    server = HTTPServer(("127.0.0.1", PORT), Handler)
    print(f"Mock provider at http://127.0.0.1:{PORT}/v1", flush=True)
    server.serve_forever()
