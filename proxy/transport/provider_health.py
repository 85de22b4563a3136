"""Which providers are down, as the agents' own requests show. Nothing is probed."""

from collections import Counter

from yarl import URL

from proxy.common.outage import Outage
from proxy.dialects.registry import VENDORS
from proxy.settings import Settings

FAILURES_IN_A_ROW = 3  # A single request can bring its error on itself.
MAX_HOSTS = 100


class ProviderHealth:
    def __init__(self, settings: Settings) -> None:
        urls = *settings.upstream_urls, *(vendor.base_url for vendor in VENDORS.values())
        self._named = {URL(url).host_port_subcomponent for url in urls}
        self._outages: dict[str, Outage] = {}
        self._in_a_row: dict[str, int] = {}
        self.failures: Counter[str] = Counter()  # By host, since the start.

    def down(self) -> dict[str, int]:
        return {host: int(outage.is_on) for host, outage in self._outages.items()}

    def answered(self, host: str, status: int) -> None:
        if status >= 500 and status != 501:  # 501 is a local server's word for a route that it lacks.
            self.failed(host, f"it answers with status {status}")
        elif self._in_a_row.get(host) != 0 and (outage := self._outage(host, has_answered=True)):
            self._in_a_row[host] = 0
            self.failures[host] += 0  # Prometheus sees no increase in a series that starts above zero.
            outage.worked()

    def failed(self, host: str, cause: str, *, is_unreachable: bool = False) -> None:
        if outage := self._outage(host, has_answered=False):
            self.failures[host] += 1
            self._in_a_row[host] = self._in_a_row.get(host, 0) + 1
            if is_unreachable or self._in_a_row[host] >= FAILURES_IN_A_ROW:
                outage.failed(cause)

    def _outage(self, host: str, *, has_answered: bool) -> Outage | None:
        """A host that an agent chose counts only once it has answered, or a typo would raise an alarm."""
        outages = self._outages
        if host not in outages and (host in self._named or (has_answered and len(outages) < MAX_HOSTS)):
            outages[host] = Outage(f"the provider at {host}")
        return outages.get(host)
