"""A held call is read in batches. No test is timed: a pause lasts for an hour unless something ends it."""

import asyncio
import socket
import ssl
from itertools import count
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from proxy.dialects.chat import DIALECT as CHAT
from proxy.dialects.reply import Delivery
from proxy.exchange import rounds
from proxy.exchange.pauses import GROUP, Pauses
from proxy.settings import Settings
from proxy.transport import read_hook
from proxy.transport.provider_health import ProviderHealth
from proxy.transport.upstream import Target
from proxy.transport.upstream_reader import UpstreamReader
from tests.support.certificate import write_certificate

HOUR = 3600
on_linux = pytest.mark.skipif(not read_hook.CAN_PAUSE, reason="reads pause only on Linux")


def test_a_pause_is_at_most_a_twentieth_of_the_calls_age_and_50_ms():
    schedule = Pauses(100, 0, 0)
    pauses = {ms: schedule.after_read(100 + ms / 1000, ms, ms) for ms in range(1, 5000)}
    assert not any(pauses[ms] for ms in range(1, 250))
    assert all(0 < pauses[ms] <= min(ms * 0.05, 50) / 1000 + 1e-9 for ms in range(250, 5000))
    assert max(pauses.values()) == pytest.approx(0.05)


def test_there_is_no_pause_for_a_slow_model_or_a_call_that_has_stopped_growing():
    assert Pauses(0, 0, 0).after_read(10, 1000, 8000)
    assert not Pauses(0, 0, 0).after_read(10, 100, 800)
    assert not Pauses(0, 0, 8000).after_read(10, 1000, 8000)


def test_pauses_end_together_but_only_in_groups():
    ends = [Pauses(0, 0, 0).after_read(10, 1000, 8000) for _ in range(3 * GROUP)]
    assert 3 <= len(set(ends)) <= 4


class Line:
    """A provider that writes what it is told to, and a reader of it."""

    def __init__(self):
        self.writes, self.connections = asyncio.Queue(), []

    async def answer(self, request):
        self.connections.append(request.transport)
        await (response := web.StreamResponse()).prepare(request)
        while data := await self.writes.get():
            await response.write(data)
            self.writes.task_done()
        return response

    async def write(self, data):
        self.writes.put_nowait(data)
        await self.writes.join()

    async def start(self):
        self.writes = asyncio.Queue()
        await asyncio.gather(self.write(b"first"), self.reader.send())
        self.socket = self.target._response.connection.transport.get_extra_info("socket")

    @property
    def is_paused(self):
        return self.socket.getsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT) > 1


@pytest.fixture(params=["http", "https"])
async def line(request, tmp_path):
    line, server_tls, client_tls = Line(), None, True
    if request.param == "https":
        certificate, key = write_certificate(tmp_path)
        (server_tls := ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)).load_cert_chain(certificate, key)
        client_tls = ssl.create_default_context(cafile=certificate)
    await (runner := web.ServerRunner(web.Server(line.answer, handler_cancellation=True))).setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=server_tls).start()
    url = URL.build(scheme=request.param, host="127.0.0.1", port=runner.addresses[0][1])
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=client_tls)) as session:
        line.target = Target(session, url, None, CIMultiDict(), ProviderHealth(Settings()))
        line.reader = UpstreamReader(line.target, b"{}")
        await line.start()
        yield line
        line.writes.put_nowait(b"")
        line.reader.close()
    await runner.cleanup()


@on_linux
async def test_what_arrives_in_a_pause_is_one_read(line):
    line.reader.pause(HOUR)
    reading = asyncio.create_task(line.reader.follow(lambda chunk: chunk))
    for piece in b"a", b"b", b"c":
        await line.write(piece)
        await asyncio.sleep(0.01)
    assert not reading.done()
    line.target.read_hook().resume()
    assert await asyncio.wait_for(reading, 30) == b"abc"


@on_linux
async def test_a_pause_ends_by_itself(line):
    line.reader.pause(0.01)
    await line.write(b"a")
    assert await asyncio.wait_for(line.reader.read(), 30) == b"a" and not line.is_paused


@on_linux
async def test_a_hang_up_ends_a_pause(line):
    line.reader.pause(HOUR)
    line.connections[0].abort()
    with pytest.raises(Exception, match="broke off"):
        await asyncio.wait_for(line.reader.follow(lambda chunk: chunk), 30)


@on_linux
async def test_a_connection_returns_to_the_pool_unpaused(line):
    line.reader.pause(HOUR)
    assert line.is_paused
    for data in b"x" * read_hook.PAUSE_BYTES, b"":
        line.writes.put_nowait(data)
    assert len(await asyncio.wait_for(line.reader.read_rest(b""), 30)) == read_hook.PAUSE_BYTES
    line.reader.pause(HOUR)  # Too late: the connection is no longer this reader's.
    assert not line.is_paused
    line.reader.done()
    await asyncio.wait_for(line.start(), 30)
    assert line.connections[0] is line.connections[1]


def chunk(delta):
    head = b'data: {"id":"c","object":"chat.completion.chunk","choices":[{"index":0,"delta":'
    return head + delta + b"}]}\n\n"


TEXT = chunk(b'{"content":"word"}')
OPENING = chunk(b'{"tool_calls":[{"index":0,"id":"call_1","function":{"name":"bash","arguments":"{"}}]}')
PIECE = chunk(b'{"tool_calls":[{"index":0,"function":{"arguments":" "}}]}')
UNUSUAL_PIECE = chunk(b'{"role":"assistant","tool_calls":[{"index":0,"function":{"arguments":" "}}]}')


async def paused_after(reads, delivery, monkeypatch):
    """Reads a round in which 10 ms pass between reads. Returns the numbers of those that a pause follows."""
    numbers, paused, remaining = count(), [], iter([*reads, b""])
    state = SimpleNamespace(number=0)
    monkeypatch.setattr(rounds, "time", SimpleNamespace(monotonic=lambda: state.number / 100))

    async def read(*_, **__):
        state.number = next(numbers)
        return next(remaining)

    async def follow(on_read):
        while (result := on_read(await read())) is None:
            pass
        return result

    async def send():
        agent.queued.clear()

    agent = SimpleNamespace(queued=[], started=True, send=send, send_now=lambda _: True)
    provider = SimpleNamespace(
        send=read,
        follow=follow,
        headers=CIMultiDict,
        done=lambda: None,
        pause=lambda _: paused.append(state.number),
    )
    request = CHAT.request(b'{"model":"m","stream":true,"messages":[]}', "chat/completions", "")
    pipeline = SimpleNamespace(reads_text=False, stop=None)
    await rounds.Rounds(CHAT, request, provider, agent, None, pipeline, delivery, None).read(None)
    return paused


@pytest.mark.parametrize("piece", [PIECE, UNUSUAL_PIECE], ids=["usual", "unusual"])
async def test_text_starts_the_wait_anew(monkeypatch, piece):
    reads = [*[TEXT] * 100, OPENING, *[piece] * 99, *[TEXT] * 100, *[piece] * 100]
    paused = await paused_after(reads, Delivery.DIRECT, monkeypatch)
    assert paused == [*range(125, 200), *range(325, 400)]


async def test_nothing_pauses_in_observe_mode(monkeypatch):
    assert await paused_after([TEXT, OPENING, *[PIECE] * 200], Delivery.COPIED, monkeypatch) == []
