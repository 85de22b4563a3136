"""Counts and logs the requests that the proxy refused or could not serve."""

import time
from collections import Counter

from proxy.common.caller import Caller
from proxy.common.errors import ProxyError
from proxy.exchange.services import Services
from proxy.store import Record
from proxy.transport.routes import Route

MAX_LOGGED_PER_MINUTE = 60  # For each error code, so that a flood can neither fill the log nor hide the rest.
MAX_REASON = 1000
_LOGGED_ELSEWHERE = frozenset({"hosted_tool_denied", "callgate_stopped", "callgate_blocked"})


class Refusals:
    def __init__(self, services: Services) -> None:
        self._services = services
        self.counts: Counter[str] = Counter()  # By error code.
        self.reasons: dict[str, str] = {}  # The newest for each code.
        self._minute = 0
        self._logged: Counter[str] = Counter()  # During `_minute`.
        self._unlogged: Counter[str] = Counter()  # Since the last record of each code.

    def note(self, failure: ProxyError, route: Route | None = None, caller: Caller | None = None) -> None:
        code, reason = failure.code, str(failure).removeprefix("callgate: ")[:MAX_REASON]
        self._services.metrics.count("refusals", code)
        self.counts[code] += 1
        self.reasons[code] = reason
        if failure.status < 500 and code not in _LOGGED_ELSEWHERE and self._within_rate(code):
            self._log(code, reason, route.api if route else "", caller)

    def _within_rate(self, code: str) -> bool:
        if (minute := int(time.monotonic() // 60)) != self._minute:
            self._minute, self._logged = minute, Counter()
        is_within = self._logged[code] < MAX_LOGGED_PER_MINUTE
        (self._logged if is_within else self._unlogged)[code] += 1
        return is_within

    def _log(self, code: str, reason: str, api: str, caller: Caller | None) -> None:
        record = Record(kind="refusal", api=api, rule=code, reason=reason, run=self._services.run_id)
        if caller:
            record.agent, record.team, record.subject = caller.agent, caller.team, caller.subject.id
            record.caller = caller.fingerprint
        if unlogged := self._unlogged.pop(code, 0):
            record.detail = {"earlier_refusals_not_logged": unlogged}
        self._services.gate.add(record)
