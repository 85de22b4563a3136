"""What one group of measurements works with: the provider, the relay, a client and its own servers."""

import sys
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec
import yaml
from aiohttp import ClientSession, ClientTimeout, CookieJar, TCPConnector

from bench.content import Json
from bench.script import Script
from bench.servers import CALLGATE, ROOT, Command, Server, free_port, new_home, running

REQUEST_SECONDS = 120


@dataclass(frozen=True)
class Options:
    effort: float  # Multiplies every duration and count.
    only: str  # Leaves out the rows whose names lack this text.
    peers: Path

    def scaled(self, count: int) -> int:
        """For counts that are part of what a row claims, so more effort does not raise them."""
        return max(1, round(count * min(self.effort, 1)))

    def wants(self, row: str) -> bool:
        return self.only.lower() in row.lower()


class Lab:
    provider: Server
    relay: Server

    def __init__(self, options: Options, folder: Path, client: ClientSession, stack: AsyncExitStack) -> None:
        self.options, self.client, self.stack = options, client, stack
        self._folder = folder

    def home(self) -> Path:
        return new_home(self._folder)

    async def start(
        self, name: str, command: Command, home: Path, port: int | None, env: Mapping[str, str] | None = None
    ) -> Server:
        return await self.stack.enter_async_context(running(name, command, home, port, env))

    async def start_module(self, name: str, *arguments: str) -> Server:
        port = free_port()
        command: Command = [sys.executable, "-m", f"bench.{name}", port, *arguments]
        return await self.start(name, command, self.home(), port, {"PYTHONPATH": str(ROOT)})

    async def callgate(
        self,
        *arguments: str | int,
        home: Path | None = None,
        env: Mapping[str, str] | None = None,
        **files: Json,
    ) -> Server:
        """`callgate serve` with its defaults. `files` are the contents of its --policy and --config."""
        home, port = home or self.home(), free_port()
        command: list[str | Path | int] = [CALLGATE, "serve", "--port", port, "--console-port", 0]
        command += ["--upstream", f"{self.provider.origin}/v1", *arguments]
        for option, value in files.items():
            (path := home / f"{option}.yaml").write_text(yaml.safe_dump(value))
            command += [f"--{option}", path]
        return await self.start("callgate", command, home, port, env)

    async def add_script(self, script: Script) -> int:
        body = msgspec.json.encode(script)
        async with self.client.post(f"{self.provider.origin}/scripts", data=body) as response:
            return int(await response.read())


@asynccontextmanager
async def opened(options: Options) -> AsyncIterator[Lab]:
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="callgate-bench-")))
        async with ClientSession(
            connector=TCPConnector(limit=0, keepalive_timeout=3),  # LiteLLM closes idle connections at 5 s.
            timeout=ClientTimeout(REQUEST_SECONDS),
            cookie_jar=CookieJar(unsafe=True),  # Otherwise it keeps none from an IP address.
        ) as client:
            lab = Lab(options, folder, client, stack)
            lab.provider = await lab.start_module("provider")
            lab.relay = await lab.start_module("relay", lab.provider.origin)
            yield lab
