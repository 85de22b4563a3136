"""`provider_timeout` counts only the time spent waiting for the provider."""

import socket
import time

from tests.support.marks import only, streamed
from tests.support.program import POLICY
from tests.support.script import Reply

SLOW = """
import asyncio
from proxy.processors import Processor

class Slow(Processor):
    per: str = "sentence"

    async def output(self, text, talk):
        await asyncio.sleep(1.2)
"""
CONFIG = {"provider_timeout": 0.6}


@streamed
def test_a_slow_processor_is_not_a_silent_provider(connect, shared, provider, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "slow.py"
    path.write_text(SLOW)
    proxy = shared(policy=POLICY | {"processors": [f"{path}:Slow"]}, config=CONFIG)
    provider.play("One sentence.")
    assert connect(proxy).run().text == "One sentence."


@only("chat")
@streamed
def test_a_slow_reader_is_not_a_silent_provider(connect, shared, provider):
    agent, size = connect(shared(config=CONFIG)), 32 << 20
    provider.routes["/speech"] = Reply(b"x" * size)
    with agent.send_head(agent.prepare(b"{}", "/v1/audio/speech", {"connection": "close"})) as connection:
        connection.sendall(b"{}")
        time.sleep(1.5)
        assert len(connection.recv(size, socket.MSG_WAITALL) + connection.makefile("rb").read()) > size
