"""A network with no way out, in which the vendors' names lead to sockets that the test holds.

Run as a program, this file sets the namespace up from inside and keeps it alive.
"""

import socket
import subprocess
import sys
from pathlib import Path

VENDORS = [
    "api.openai.com",
    "api.anthropic.com",
    "chatgpt.com",
    "openrouter.ai",
    "example.openai.azure.com",
    "dashscope.aliyuncs.com",
    "api.deepseek.com",
    "generativelanguage.googleapis.com",
    "aiplatform.googleapis.com",
    "cloudcode-pa.googleapis.com",
    "us-east5-aiplatform.googleapis.com",
    "bedrock-runtime.us-east-1.amazonaws.com",
    "bedrock-mantle.us-east-1.api.aws",
    "example.services.ai.azure.com",
]
VENDOR_ADDRESS = "192.0.2.1"  # Reserved for examples. Not loopback, which clients treat specially.
LOCAL_PORTS = [8000, 11434]  # Model servers on the user's machine, over plain HTTP: vLLM's and Ollama's.
UNSHARE = ["unshare", "--map-root-user", "--mount", "--net"]


class Namespace:
    """`vendors` listens on port 443 of every vendor, and `local` on loopback. `enter` prefixes a command."""

    def __init__(self, folder):
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                command = [*UNSHARE, sys.executable, "-I", __file__, folder]
                self._holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=theirs)
            _, descriptors, _, _ = socket.recv_fds(ours, 1, 1 + len(LOCAL_PORTS))
        assert descriptors, "the namespace could not be set up"
        self.vendors, *self.local = (socket.socket(fileno=descriptor) for descriptor in descriptors)
        self.enter = ["nsenter", f"--target={self._holder.pid}", "-U", "-m", "-n", "--preserve-credentials"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._holder.communicate()


def hold(folder):
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    subprocess.run(["ip", "address", "add", VENDOR_ADDRESS, "dev", "lo"], check=True)
    files = {
        "hosts": f"127.0.0.1 localhost {socket.gethostname()}\n{VENDOR_ADDRESS} {' '.join(VENDORS)}\n",
        "resolv.conf": "",
        "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
    }
    for name, text in files.items():
        (folder / name).write_text(text)
        if Path("/etc", name).exists():
            subprocess.run(["mount", "--bind", folder / name, f"/etc/{name}"], check=True)
    addresses = [(VENDOR_ADDRESS, 443), *(("127.0.0.1", port) for port in LOCAL_PORTS)]
    listeners = [socket.create_server(address) for address in addresses]
    socket.send_fds(socket.socket(fileno=1), [b"."], [listener.fileno() for listener in listeners])
    sys.stdin.read()


if __name__ == "__main__":
    hold(Path(sys.argv[1]))
