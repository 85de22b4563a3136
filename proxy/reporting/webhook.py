"""Posts each new request for approval to chat, in the format of Slack's incoming webhooks."""

import asyncio
import html
import logging
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from urllib.parse import quote

import aiohttp
from yarl import URL

from policy.types import Json
from proxy.common.addresses import is_web_address
from proxy.common.errors import StartupError
from proxy.common.hidden_characters import visible
from proxy.reporting.summaries import as_text, shortened, who
from proxy.settings import Settings
from proxy.settings.console import WebhookSettings
from proxy.store import Record, Store
from proxy.transport.upstream import Upstreams

MAX_QUEUED = 256  # For each webhook. Slack takes one message a second.
MAX_TEXT = 2800  # Slack refuses a block of over 3,000 characters.
RETRY_PAUSES = (1, 4, 15)
MAX_PAUSE = 60
TIMEOUT = aiohttp.ClientTimeout(total=10)
DRAIN_SECONDS = 3

logger = logging.getLogger("callgate")


def message(ask: Record, console_url: str | None) -> Json:
    """All that a model or a caller wrote is `plain_text`, where nothing is a link, a mention or markup."""
    arguments = "\n".join(f"{name}: {as_text(value)}" for name, value in (ask.arguments or {}).items())
    is_whole = ask.exact and len(_escaped(arguments)) <= MAX_TEXT
    place = f" in {ask.workspace}" if ask.workspace else ""
    wish = f"{who(ask)} wants to call {ask.tool}"
    texts = (
        wish + place,
        arguments,
        "" if is_whole else "The arguments are not shown in full.",
        f"Rule {ask.rule}: {ask.reason}" if ask.reason else f"Rule {ask.rule}",
    )
    id_ = quote(ask.id, safe="", errors="replace")  # An enrolled proxy chooses its own.
    answer = "Answer in the console"
    link = f"<{console_url.rstrip('/')}/decisions/{id_}|{answer}>" if console_url else answer
    footer = f"{link}, or run `callgate allow {id_}`"
    return {
        # For notifications, and for chat services that ignore blocks. They turn an `@name` into a mention.
        "text": _inert(shortened(f"Approval needed: {wish}: {arguments}", 600)) + f" (decision {id_})",
        "mrkdwn": False,
        "unfurl_links": False,  # Fetching an address that the model wrote could deliver what it holds.
        "unfurl_media": False,
        "blocks": [
            {"type": "header", "text": _plain("Approval needed")},
            *({"type": "section", "text": _plain(text)} for text in texts if text.strip()),
            {"type": "context", "elements": [{"type": "mrkdwn", "text": footer}]},
        ],
    }


def _escaped(text: str) -> str:
    return html.escape(visible(text), quote=False)


def _plain(text: str) -> Json:
    return {"type": "plain_text", "text": shortened(_escaped(text), MAX_TEXT), "emoji": False}


def _inert(text: str) -> str:
    return _escaped(text).replace("@", "(at)").replace("://", "[://]").replace("](", "] (").replace("\n", " ")


class Webhook:
    def __init__(self, settings: WebhookSettings, upstreams: Upstreams) -> None:
        url = settings.url or os.environ.get(settings.url_env or "", "").strip()
        if not is_web_address(url):
            raise StartupError(f"the variable {settings.url_env} must hold the address of a webhook")
        self._url, self._teams, self._upstreams = URL(url), settings.teams, upstreams
        self.queue: asyncio.Queue[Record] = asyncio.Queue(MAX_QUEUED)

    def notify(self, ask: Record) -> None:
        if self._teams and ask.team not in self._teams:
            return
        try:
            self.queue.put_nowait(ask)
        except asyncio.QueueFull:
            self._report(ask, f"{MAX_QUEUED} messages wait already")

    async def deliver(self, console_url: str | None) -> None:
        while ask := await self.queue.get():
            if problem := await self._post(message(ask, console_url)):
                self._report(ask, problem)
            self.queue.task_done()

    async def _post(self, body: Json) -> str:
        """Returns what went wrong, if anything."""
        for pause in (*RETRY_PAUSES, 0):
            try:
                async with self._upstreams.session.post(
                    self._url,
                    json=body,
                    headers={"Content-Type": "application/json"},
                    proxy=self._upstreams.proxy_for(self._url),
                    allow_redirects=False,
                    timeout=TIMEOUT,
                ) as response:
                    problem = "" if response.status < 300 else f"it answered {response.status}"
                    if response.status < 500 and response.status != 429:
                        break
                    with suppress(ValueError):
                        pause = pause and min(int(response.headers.get("Retry-After", pause)), MAX_PAUSE)
            except (aiohttp.ClientError, TimeoutError) as error:
                problem = type(error).__name__  # The message may quote the address, which is a secret.
            await asyncio.sleep(pause)
        return problem

    def _report(self, ask: Record, problem: str) -> None:
        logger.warning("the webhook at %s was not told of decision %s: %s", self._url.host, ask.id, problem)


@asynccontextmanager
async def delivering(settings: Settings, store: Store) -> AsyncIterator[Callable[[Record], None]]:
    """Yields the function to call with each new request. It never waits, and so never holds up a response."""
    if settings.webhooks and not settings.console.url:
        logger.warning("webhook messages will have no link to the console; set console.url to its address")
    upstreams = Upstreams(settings)  # For its outbound proxy and its CA bundle.
    async with upstreams.session:
        webhooks = [Webhook(each, upstreams) for each in settings.webhooks]
        tasks = [asyncio.create_task(webhook.deliver(settings.console.url)) for webhook in webhooks]

        def notify(ask: Record) -> None:
            for webhook in webhooks:
                webhook.notify(store.log.redacted(ask, "webhook"))

        try:
            yield notify
        finally:
            with suppress(TimeoutError):
                async with asyncio.timeout(DRAIN_SECONDS):
                    for webhook in webhooks:
                        await webhook.queue.join()
            for task in tasks:
                task.cancel()
