"""A real console, an admin who works on its store, and a network between it and its proxies."""

import asyncio
import math
import re
import socket
import subprocess
import threading
from collections import Counter

import aiohttp
import pytest
import yaml
from aiohttp import web
from msgspec.structs import replace

from proxy import settings
from proxy.active_policy.editor import Editor
from proxy.active_policy.manager import PolicyManager
from proxy.store import Filter, Store
from proxy.store.controls import Controls
from proxy.store.fleet import list_proxies
from proxy.store.keys import Keys
from tests.support.program import CALLGATE, clean_environment, eventually, write_yaml
from tests.support.script import shell

on_both = pytest.mark.parametrize("database", ["sqlite", "postgres"], indirect=True)


def rule(command, effect="deny", **fields):
    return {"id": f"{effect}-{command.replace(' ', '-')}", "effect": effect, "command": command, **fields}


def policy(*rules, **fields):
    return yaml.safe_dump({"version": 1, "rules": list(rules), **fields})


class Admin:
    """Does what the console's pages do, through the same classes."""

    def __init__(self, store, config=None):
        self.store, self.config = store, config

    def do(self, job):
        async def run():
            store = await Store.connect(self.store, create=True)
            try:
                return await job(store)
            finally:
                await store.close()

        return asyncio.run(run())

    async def policies(self, store):
        policies = PolicyManager(settings.load(self.config, store=self.store), store)
        await policies.load(viewing=True)
        return policies

    def edit(self, job):
        async def with_editor(store):
            return await job(Editor(await self.policies(store), store))

        return self.do(with_editor)

    def save(self, text, login="ada"):
        async def save(editor):
            return await editor.save(text, (await editor.read()).base, login)

        return self.edit(save)

    def control(self, agent, **controls):
        async def set_them(store):
            policies, new = await self.policies(store), Controls(**controls)
            await policies.change_controls(agent, lambda entry: replace(entry, controls=new), "ada")

        self.do(set_them)

    def keys(self, method, *args, **options):
        async def call(store):
            return await getattr(await Keys.open(store), method)(*args, **options)

        return self.do(call)

    def mint(self, agent, **options):
        return self.keys("mint", agent, "ada", **options)[1]

    def log(self, **wanted):
        async def read(store):
            return [record async for batch in store.search.stream(Filter(**wanted)) for record in batch]

        return self.do(read)

    def pending(self):
        return self.do(lambda store: store.approvals.pending())

    def answer(self, ask, approve, words=""):
        self.do(lambda store: store.approvals.answer(ask.id, approve, "ada", words))

    def proxies(self):
        return self.do(lambda store: list_proxies(store.db))


class Console(Admin):
    """`callgate console`, which proxies reach at `url`, through `network`."""

    def __init__(self, folder, upstream, store, config=None, args=()):
        super().__init__(store, config and folder / "config.yaml")
        self.folder, self.env = folder, clean_environment(folder) | {"CALLGATE_STORE": store}
        self.args = ["--upstream", upstream, *args]
        self.args += ["--config", write_yaml(self.config, config)] if config else []
        self.network = Network()
        self.url = self.network.url

    def start(self):
        with (self.folder / "stderr").open("w") as stderr:
            command = [CALLGATE, "console", "--port", "0", *self.args]
            self.process = subprocess.Popen(command, env=self.env, cwd=self.folder, stderr=stderr)
        self.origin = self.network.target = eventually(self._announced, 90)[1]
        return self

    def _announced(self):
        stderr = (self.folder / "stderr").read_text()
        assert self.process.poll() is None, stderr
        return re.search(r"console at (http://[\d.]+:\d+)\D", stderr)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def cli(self, *args):
        done = subprocess.run([CALLGATE, *args], env=self.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()


class Network:
    """Relays on loopback. `meddle[route]` turns the console's answer into another, or with None loses it."""

    def __init__(self):
        self.target, self.meddle, self.relayed = "", {}, Counter()
        self.max_bytes = math.inf
        listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self._loop, self._closed = asyncio.new_event_loop(), asyncio.Event()
        self._thread = threading.Thread(target=self._loop.run_until_complete, args=[self._serve(listener)])
        self._thread.start()

    def close(self):
        self._loop.call_soon_threadsafe(self._closed.set)
        self._thread.join()
        self._loop.close()

    async def _serve(self, listener):
        runner = web.ServerRunner(web.Server(self._relay, handler_cancellation=True), shutdown_timeout=0.1)
        async with aiohttp.ClientSession() as self._session:
            await runner.setup()
            await web.SockSite(runner, listener).start()
            await self._closed.wait()
            await runner.cleanup()

    async def _relay(self, request):
        route, headers = request.path.rpartition("/")[2], {"Authorization": request.headers["Authorization"]}
        try:
            if len(sent := await request.content.read()) > self.max_bytes:
                return web.Response(status=413)
            async with self._session.post(self.target + request.path, data=sent, headers=headers) as response:
                body = await response.read()
        except aiohttp.ClientError:
            return web.Response(status=502)
        if response.status == 200 and (meddle := self.meddle.get(route)):
            body = meddle(body)
        self.relayed[route] += 1
        return web.Response(status=502) if body is None else web.Response(status=response.status, body=body)


class Tries:
    """Has the model make one call through a proxy."""

    def __init__(self, provider, connect):
        self.provider, self.connect = provider, connect

    def __call__(self, proxy, call, key="sk-test"):
        """Whether the agent gets it."""
        self.provider.play(shell(call) if isinstance(call, str) else call, "Done.")
        return bool(self.connect(proxy, key=key).say("Go.").ask().calls)

    def status(self, proxy):
        self.provider.play("Done.")
        self.response = self.connect(proxy).say("Go.").post()
        return self.response.status_code

    @property
    def told(self):
        return self.provider.last.errors[-1]

    @property
    def decision(self):
        return re.search(r"(?:callgate allow|reference|Decision) (\w{16})", self.told)[1]
