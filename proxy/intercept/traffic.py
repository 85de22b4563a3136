"""What went to which host, for the summary of a run."""

from collections import Counter

from proxy.dialects.turn import Turn
from proxy.intercept.model_hosts import looks_like_model_host

MAX_HOSTS = 1000  # In each count. Further ones are counted together.
OTHER_HOSTS = "other hosts"


class HostCounts(Counter[str]):
    def add(self, host: str, count: int = 1) -> None:
        self[host if len(self) < MAX_HOSTS or host in self else OTHER_HOSTS] += count


class Traffic:
    def __init__(self) -> None:
        self.requests = HostCounts()  # That were judged.
        self.calls = HostCounts()  # In those requests.
        self.passed = HostCounts()  # Requests to model hosts that cannot deliver a call.
        self.tunnelled = HostCounts()  # Connections and plain requests that were passed on unread.
        self.decrypted = HostCounts()  # Connections on which a request arrived.
        self.failed_handshakes = HostCounts()
        self.hang_ups = HostCounts()  # After the certificate was shown, and before any request.

    def note_judged(self, host: str, turns: list[Turn]) -> None:
        self.requests.add(host)
        for turn in turns:
            if count := len(turn.pending_calls) + len(turn.text_calls):
                self.calls.add(host, count)

    @property
    def likely_model_hosts(self) -> list[str]:
        return [host for host in self.tunnelled if looks_like_model_host(host.partition(":")[0])]

    @property
    def ca_rejections(self) -> Counter[str]:
        """Node rejects a certificate by hanging up. So does any client with a connection to spare."""
        silent = {host: count for host, count in self.hang_ups.items() if host not in self.decrypted}
        return Counter(self.failed_handshakes) + Counter(silent)
