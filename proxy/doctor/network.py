"""Checks that each upstream answers. No credential is sent, and nothing is spent."""

import asyncio
import ssl
from collections.abc import Iterable

import aiohttp
from msgspec import Struct
from yarl import URL

from proxy.common.addresses import is_loopback, reaches
from proxy.dialects.registry import VENDORS
from proxy.doctor.findings import Finding, Topic
from proxy.settings import Settings
from proxy.transport.upstream import Upstreams

UPSTREAM = Topic("upstream")
ANSWER_SECONDS = 5


class Unreachable(Exception):
    def __init__(self, cause: object, fix: str) -> None:
        super().__init__(cause)
        self.fix = fix


class Heard(Struct, frozen=True):
    status: int
    is_callgate: bool


async def probe(client: Upstreams, url: URL, *, verify: bool = True) -> Heard:
    proxy = client.proxy_for(url)
    try:
        async with client.session.get(
            url.with_user(None).with_query(None),  # Either may be a credential.
            proxy=proxy,
            ssl=verify,
            allow_redirects=False,
            timeout=aiohttp.ClientTimeout(total=ANSWER_SECONDS),
        ) as response:
            return Heard(response.status, response.headers.get("Server") == "callgate")
    except aiohttp.ClientConnectorCertificateError as error:
        fix = "Check the host's name. If your network has its own certificate authority, set ca_bundle."
        raise Unreachable(
            getattr(error.certificate_error, "verify_message", "bad certificate"), fix
        ) from None
    except (aiohttp.ClientError, TimeoutError) as error:
        cause = getattr(error, "os_error", None)
        if proxy:
            fix = "Check the outbound proxy in HTTPS_PROXY or HTTP_PROXY, or list the host in NO_PROXY."
        elif isinstance(cause, ssl.SSLError):
            fix = "It does not speak TLS. Try http:// instead."
        elif is_loopback(url.host):
            fix = "Start the model's server, or correct the port in --upstream."
        else:
            fix = "Check --upstream and this machine's network. Behind an outbound proxy, set HTTPS_PROXY."
        raise Unreachable(cause or type(error).__name__, fix) from None


def shown(url: URL) -> str:
    return f"{url.origin()}{url.path.rstrip('/')}"


async def check_upstreams(settings: Settings, client: Upstreams, of_agent: Iterable[str]) -> list[Finding]:
    """`of_agent` are the base URLs that the agent has been given, which count where no upstream is named."""
    if urls := settings.upstream_urls:
        return await asyncio.gather(*(_check(settings, client, URL(url)) for url in dict.fromkeys(urls)))
    if urls := list(dict.fromkeys(of_agent)):
        return await asyncio.gather(*(_check_base_url(client, URL(url)) for url in urls))
    # The vendors are only a guess, so a machine with no way to them has no fault.
    urls = [each.base_url for each in VENDORS.values() if each.base_url]
    found = await asyncio.gather(*(_check(settings, client, URL(url)) for url in urls))
    return [UPSTREAM.warning(each.text, each.fix) if each.status == "failed" else each for each in found]


async def _check_base_url(client: Upstreams, base: URL) -> Finding:
    try:
        await probe(client, base / "models")
    except Unreachable as error:
        fix = error.fix.replace("--upstream", "the base URL")
        return UPSTREAM.failed(f"{shown(base)} cannot be reached: {error}", fix)
    return UPSTREAM.ok(f"{shown(base)} answers")


async def _check(settings: Settings, client: Upstreams, base: URL) -> Finding:
    if base.port == settings.port and reaches(base.host, settings.host):
        return UPSTREAM.failed(
            f"{shown(base)} is this proxy's own address", "Give --upstream the provider's base URL."
        )
    try:
        status = (await probe(client, base / "models")).status
        lacks_v1 = (
            status == 404 and base.name != "v1" and (await probe(client, base / "v1/models")).status != 404
        )
    except Unreachable as error:
        return UPSTREAM.failed(f"{shown(base)} cannot be reached: {error}", error.fix)
    if 300 <= status < 400:
        return UPSTREAM.failed(
            f"{shown(base)} redirects, and the proxy follows no redirect",
            "Give --upstream the final address.",
        )
    if status >= 500:
        return UPSTREAM.failed(
            f"{shown(base)} answers {status}", "See the provider's status, or its server's log."
        )
    if lacks_v1 and str(base) != VENDORS["anthropic"].base_url:
        return UPSTREAM.warning(
            f"{shown(base)} serves its API below /v1, which is added only for Anthropic's",
            f"For the OpenAI APIs, use --upstream {shown(base)}/v1",
        )
    return UPSTREAM.ok(f"{shown(base)} answers")
