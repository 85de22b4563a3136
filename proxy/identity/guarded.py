"""The way to the provider for an agent with a key: all that goes up is checked, and credentials swapped."""

from collections.abc import Callable, Coroutine
from typing import Any

from proxy.caller import CREDENTIAL_HEADERS, KEY_HEADER
from proxy.errors import Failure
from proxy.identity.answer import HeldAnswer
from proxy.identity.harvest import harvest_for
from proxy.identity.provider_keys import ProviderKey
from proxy.identity.references import Mentions, mentions_in
from proxy.identity.tenant import COLLECTION, Tenant
from proxy.routes import Route
from proxy.upstream import Answer, Target

WITHHELD = b"[agent key withheld by callgate]"
# These choose the account that a key acts in, which is not the agent's to choose.
_ACCOUNT_HEADERS = ("OpenAI-Organization", "OpenAI-Project", "ChatGPT-Account-Id", "Anthropic-Workspace-Id")
# With these, some gateways would take the key to an address of the agent's choice.
_ROUTING_PREFIXES = ("x-portkey-", "helicone-target", "x-litellm-api-", "x-forwarded-host", "x-http-method")
_DROPPED_WITH_A_KEY = frozenset(name.lower() for name in (*CREDENTIAL_HEADERS, *_ACCOUNT_HEADERS))

Background = Callable[[Coroutine[Any, Any, None]], None]


class GuardedTarget(Target):
    reads_bodies = True

    def __init__(
        self,
        plain: Target,
        route: Route,
        tenant: Tenant,
        secrets: tuple[str, ...],
        key: ProviderKey | None,
        in_background: Background,
    ) -> None:
        super().__init__(plain.session, plain.url, plain.proxy, plain.headers)
        self.route, self.tenant = route, tenant
        self._secrets, self._key, self._in_background = secrets, key, in_background
        headers = self.headers
        headers.popall(KEY_HEADER, None)
        headers.popall("Accept-Encoding", None)  # Answers are read on their way.
        for name, value in list(headers.items()):
            is_unfit = key and (
                (lower := name.lower()) in _DROPPED_WITH_A_KEY or lower.startswith(_ROUTING_PREFIXES)
            )
            for secret in secrets:
                is_unfit = is_unfit or secret in value
            if is_unfit:
                headers.popall(name, None)

    @property
    def is_filtered_list(self) -> bool:
        if self.route.name == "models":
            return self.tenant.is_fenced or self.tenant.has_model_list
        return self.tenant.is_fenced and bool(
            (found := COLLECTION.fullmatch(self.route.name)) and not found["id"]
        )

    async def send(self, method: str, body: Any, **options: Any) -> Answer:
        tenant, mentions = self.tenant, Mentions()
        if isinstance(body, bytes) and (body or method == "POST"):
            for secret in self._secrets:  # An agent that runs `env` would show its key to the model.
                if (raw := secret.encode(errors="replace")) in body:
                    body = body.replace(raw, WITHHELD)
            if tenant.is_fenced or tenant.has_model_list:
                if body:
                    mentions = mentions_in(body, self.headers.get("Content-Type", ""))
                await tenant.check_body(self.route, mentions)
        if self._key is None:
            return await super().send(method, body, **options)
        key = self._key.value
        header = self._key.source.header or (
            "x-api-key" if self.route.vendor == "anthropic" else "authorization"
        )
        self.headers[header.title()] = f"Bearer {key}" if header == "authorization" else key
        answer = await super().send(method, body, **{**options, "auto_decompress": True})
        if answer.status == 401:  # Its text quotes part of the key, and would make the agent doubt its own.
            answer.close()
            message = "the provider refuses the key that this proxy holds. Its operator must replace that"
            raise Failure(502, "provider_key_refused", message, retry=False)
        harvest = harvest_for(method, self.route, mentions, tenant) if tenant.is_fenced else None
        return HeldAnswer(answer, key, harvest if answer.status < 300 else None, self._in_background)
