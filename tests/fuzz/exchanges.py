"""Damaged requests and replies, through a whole proxy that runs in this process."""

import asyncio
import json
import logging
from base64 import b64encode
from contextlib import AsyncExitStack
from functools import cache

import aiohttp
from aiohttp import web

from policy import Mode
from proxy.app import serving
from proxy.settings import Settings
from tests.fuzz.dice import damaged, places, written
from tests.fuzz.oracle import check_reply
from tests.fuzz.samples import HISTORY_KEYS, echo, opening, path_of, rendered, turns
from tests.support import aws
from tests.support.program import DENIED, POLICY, write_yaml
from tests.support.script import shell

PROCESSORS = ["secrets", "pii", {"instructions": {"text": "Be brief."}}, {"token_limit": {"max_result": 9}}]
SET_UPS = {
    "plain": (POLICY, {}),
    "rewriting": (POLICY | {"processors": PROCESSORS, "packs": ["default", "flow", "schema"]}, {}),
    "holding": (POLICY | {"processors": PROCESSORS}, {"hold_text": True}),
    "observing": (POLICY, {"mode": Mode.OBSERVE}),
}


class Errors(logging.Handler):
    def __init__(self):
        super().__init__(logging.ERROR)
        self.seen = []

    def emit(self, record):
        self.seen.append(self.format(record))


class Bench:
    """A provider that sends what it is given, and a proxy in front of it for each set-up."""

    def __init__(self, folder):
        self._folder, self._loop, self._stack = folder, asyncio.new_event_loop(), AsyncExitStack()
        self._errors, self._answers, self._origins = Errors(), [], {}
        self.history = cache(self._history)

    def __enter__(self):
        logging.getLogger().addHandler(self._errors)
        self._loop.run_until_complete(self._start())
        return self

    def __exit__(self, *_):
        self._loop.run_until_complete(self._stack.aclose())
        self._loop.close()
        logging.getLogger().removeHandler(self._errors)

    async def _start(self):
        runner = web.ServerRunner(web.Server(self._answer, access_log=None))
        await runner.setup()
        self._stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        for name, (policy, options) in SET_UPS.items():
            settings = Settings(
                port=0,
                upstream=f"http://127.0.0.1:{runner.addresses[0][1]}/v1",
                policy=write_yaml(self._folder / f"{name}.yaml", policy),
                store=str(self._folder / f"{name}.db"),
                **options,
            )
            self._origins[name] = (await self._stack.enter_async_context(serving(settings))).origin
        self._client = await self._stack.enter_async_context(aiohttp.ClientSession())

    async def _answer(self, request):
        await request.content.read()
        return web.Response(body=self._answers.pop(0) if len(self._answers) > 1 else self._answers[0])

    def post(self, set_up, api, body, answers, stream=False):
        """Checks the reply, and returns its status and body. The last answer is given as often as needed."""

        async def exchange():
            async with self._client.post(self._origins[set_up] + path_of(api, stream), data=body) as reply:
                return reply.status, reply.content_type, await reply.read()

        self._answers, self._errors.seen = list(answers), []
        try:
            status, content_type, raw = self._loop.run_until_complete(exchange())
        finally:
            assert not self._errors.seen, self._errors.seen[0]
        if set_up == "observing":
            assert (status, raw) == (200, answers[0]), raw
        else:
            check_reply(api, status, content_type, raw)
        return status, raw

    def _history(self, set_up, api, random_ids):
        """A request that echoes two turns which the ledger has."""
        request = opening(api)
        for number in range(2):
            first, second = (None if random_ids else f"call_{number}{n}" for n in range(2))
            script = [["Trying.", shell(DENIED)], ["So.", shell(DENIED, id=first), shell("ls", id=second)]]
            answers = [on_the_wire(api, rendered(api, steps, stream=False)) for steps in script]
            request[HISTORY_KEYS[api]] += echo(
                api, json.loads(self.post(set_up, api, written(request | {"stream": False}), answers)[1])
            )
        return request


def on_the_wire(api, answer):
    if isinstance(answer, dict):
        return written(answer)
    if api == "bedrock":
        chunks = (written({"bytes": b64encode(written(event)).decode()}) for event in answer)
        return b"".join(aws.event_message("chunk", chunk) for chunk in chunks)
    if api == "converse":
        pairs = (pair for event in answer if isinstance(event, dict) for pair in event.items())
        return b"".join(aws.event_message(ascii(name)[1:-1][:200], written(fields)) for name, fields in pairs)
    if api == "ollama":
        return b"".join(written(event) + b"\n" for event in answer)
    return b"".join(
        b"data: %b\n\n" % (b"[DONE]" if event == "[DONE]" else written(event)) for event in answer
    )


@cache
def spares(api):
    answers = [rendered(api, steps, stream) for steps in turns(api) for stream in (True, False)]
    return list(places([opening(api), answers]))


def replies(bench, api, dice):
    """Up to three damaged rounds."""
    set_up, stream = dice.pick(list(SET_UPS)), dice.pick([True, True, False])
    rounds = [rendered(api, dice.pick(turns(api)), stream) for _ in range(1 + dice.below(2))]
    answers = [on_the_wire(api, damaged(dice, answer, spares(api))) for answer in rounds]
    answers.append(on_the_wire(api, rendered(api, ["Done."], stream)))
    bench.post(set_up, api, written(opening(api) | {"stream": stream}), answers, stream)


def requests(bench, api, dice):
    """A damaged request with turns to restore, whose answer needs a second round."""
    set_up, stream = dice.pick(["plain", "rewriting", "holding"]), dice.pick([True, False])
    request = damaged(dice, bench.history(set_up, api, dice.pick([True, False])), spares(api))
    script = [[shell(DENIED)], ["To ann@example.com.", shell("python job.py", id="call_0")]]
    answers = [on_the_wire(api, rendered(api, steps, stream)) for steps in script]
    status, raw = bench.post(set_up, api, written(request), answers, stream)
    assert status in (200, 400) or (api, status) == ("bedrock", 403), raw  # It looks like another model's.
