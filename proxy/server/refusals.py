"""Counts and logs the requests that the proxy refused or could not serve."""

from collections import Counter

from aiohttp import web

from proxy.common.caller import KEY_HEADER, Caller, credential_in
from proxy.common.errors import ProxyError
from proxy.exchange.services import Services
from proxy.identity.principal import CallerRefused
from proxy.store import Record
from proxy.store.refusal_log import MAX_REASON, RefusalLog
from proxy.transport.routes import Route

TEAM = web.RequestKey("team", str)  # Of a request's caller, once that is known.
MAX_CREDENTIAL = 4096  # Characters that count towards a refused credential's fingerprint.
_LOGGED_ELSEWHERE = frozenset({"hosted_tool_denied", "callgate_stopped", "callgate_blocked", "over_budget"})


class Refusals:
    def __init__(self, services: Services) -> None:
        self._services, self.log = services, RefusalLog(services.gate.add)
        self.counts: Counter[str] = Counter()  # By error code.
        self.reasons: dict[str, str] = {}  # The newest for each code.
        self.close = self.log.close

    def note(
        self,
        failure: ProxyError,
        route: Route | None = None,
        caller: Caller | None = None,
        request: web.BaseRequest | None = None,
    ) -> None:
        code, reason = failure.code, str(failure).removeprefix("callgate: ")[:MAX_REASON]
        if isinstance(failure, CallerRefused):
            caller = failure.caller
        if caller and request is not None:
            request[TEAM] = caller.team
        metrics = self._services.metrics
        metrics.count("refusals", code, metrics.team(caller.team if caller else ""))
        self.counts[code] += 1
        self.reasons[code] = reason
        if (failure.status >= 500 and code != "provider_key_refused") or code in _LOGGED_ELSEWHERE:
            return
        record = Record(kind="refusal", rule=code, reason=reason, run=self._services.run_id)
        record.api = route.api if route else ""
        if caller := caller or _claimed_by(request):
            record.agent, record.team, record.subject = caller.agent, caller.team, caller.subject.id
            record.caller = caller.fingerprint
        self.log.note(record, None if request is None else request.remote)


def _claimed_by(request: web.BaseRequest | None) -> Caller | None:
    """Its fingerprint tells one stale key that is tried again from many guesses."""
    if request is None:
        return None
    credential = request.headers.get(KEY_HEADER) or credential_in(request.headers)
    return Caller(credential[:MAX_CREDENTIAL]) if credential else None
