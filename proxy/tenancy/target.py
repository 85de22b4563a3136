"""A `Target` for a known agent. Checks each body against the team's limits, and swaps credentials."""

import re
from typing import Any
from urllib.parse import parse_qsl

from proxy.common import slow_work
from proxy.common.background import Spawn
from proxy.common.caller import CREDENTIAL_HEADERS, CREDENTIAL_PARAMETERS, KEY_HEADER
from proxy.common.errors import ProxyError
from proxy.common.memory import HOLDING
from proxy.dialects.referenced_ids import NOTHING, ReferencedIds
from proxy.dialects.request import Request
from proxy.tenancy.aws_signing import SIGNATURE_HEADERS
from proxy.tenancy.ownership import recorder_for
from proxy.tenancy.provider_keys import ProviderKey
from proxy.tenancy.response import KeyMaskingResponse
from proxy.tenancy.tenant import COLLECTION, Tenant
from proxy.transport.routes import Route
from proxy.transport.upstream import Target, UpstreamResponse

WITHHELD = b"[agent key withheld by callgate]"
_ACCOUNT_HEADERS = (
    "OpenAI-Organization",
    "OpenAI-Project",
    "ChatGPT-Account-Id",
    "Anthropic-Workspace-Id",
    "X-Goog-User-Project",
)
# With these, a gateway would send a held key elsewhere, or treat a request as another method.
_ROUTING_HEADER = re.compile(
    r"(?i)x-portkey-|helicone-target|x-litellm-api|x-forwarded-host|x-(http-)?method"
)


class TenantTarget(Target):
    reads_bodies = True
    parsed: Request | None = None  # The body as its dialect has read it, on a route that has one.

    def __init__(
        self,
        plain: Target,
        route: Route,
        tenant: Tenant,
        secrets: tuple[str, ...],
        key: ProviderKey | None,
        in_background: Spawn,
    ) -> None:
        super().__init__(plain.session, plain.url, plain.proxy, plain.headers, plain.health)
        self.holds_key = key is not None
        self.route, self.tenant = route, tenant
        self._secrets, self._key, self._in_background = secrets, key, in_background
        headers = self.headers
        headers.popall(KEY_HEADER, None)
        headers.popall("Accept-Encoding", None)  # The proxy has to read the response.
        dropped = [name for secret in secrets for name, value in headers.items() if secret in value]
        if key:
            dropped += (*CREDENTIAL_HEADERS, *_ACCOUNT_HEADERS, *SIGNATURE_HEADERS)
            dropped += filter(_ROUTING_HEADER.match, headers)
            if "key=" in route.query:  # The agent's own would outrank the held one, or clash with it.
                own = {pair for pair in parse_qsl(route.query) if pair[0] in CREDENTIAL_PARAMETERS}
                self.url = self.url.with_query([pair for pair in self.url.query.items() if pair not in own])
        for name in dropped:
            headers.popall(name, None)

    @property
    def is_filtered_list(self) -> bool:
        if self.route.name == "models":
            return self.tenant.is_isolated or self.tenant.has_model_list
        found = COLLECTION.fullmatch(self.route.name)
        return bool(self.tenant.is_isolated and found and not found["id"])

    async def send(self, method: str, body: Any, **options: Any) -> UpstreamResponse:
        tenant, referenced = self.tenant, NOTHING
        if isinstance(body, bytes) and (body or method == "POST"):
            if (masked := await slow_work.run_if_large(body, self._without_secrets, body)) is not body:
                HOLDING.get().reserve("masked", len(body := masked))
            if tenant.is_isolated or tenant.has_model_list:
                referenced = await slow_work.run_if_large(body, self._referenced_in, body)
                await tenant.check_body(self.route, referenced)
        if not self._key:
            return self._checked(await super().send(method, body, **options))
        if key := self._key.value:
            header = self._key.source.header or self.route.vendor.key_header
            self.headers[header] = f"Bearer {key}" if header.lower() == "authorization" else key
        options.pop("auto_decompress", None)  # The key can be masked only in a decoded body.
        response = self._checked(await super().send(method, body, **options))
        if self.signer and response.status >= 400:
            key = self.signer.secret
        may_create = tenant.is_isolated and response.status < 300
        ownership = recorder_for(method, self.route, referenced, tenant) if may_create else None
        return KeyMaskingResponse(response, key, ownership, self._in_background)

    def _without_secrets(self, body: bytes) -> bytes:
        """An agent that runs `env` would show its key to the model."""
        for secret in self._secrets:
            body = body.replace(secret.encode(errors="replace"), WITHHELD)
        return body

    def _referenced_in(self, body: bytes) -> ReferencedIds:
        if (parsed := self.parsed) and not self.tenant.has_model_list and parsed.is_only_text():
            return ReferencedIds(models=[parsed.model])  # Saves a second pass over a long history.
        return self.route.dialect.referenced_ids(body, ", ".join(self.headers.getall("Content-Type", ())))

    def _checked(self, response: UpstreamResponse) -> UpstreamResponse:
        if response.status == 401 and self._key:  # Its text quotes part of the key, and blames the agent's.
            code = "provider_key_refused"
            why = "refuses this proxy's key, which its operator must replace"
        elif self._secrets and 300 <= response.status < 400 and "Location" in response.headers:
            code = "upstream_redirect"
            why = "redirects, and the agent's key must not follow. Check the upstream"
        else:
            return response
        response.close()
        raise ProxyError(502, code, f"the provider {why}", retry=False)
