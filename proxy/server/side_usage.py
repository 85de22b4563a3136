"""Which side routes call a model, and the tokens of their replies, which are relayed without being parsed."""

import re
from functools import lru_cache

import msgspec

from proxy.dialects.dialect import RouteKind
from proxy.exchange.meter import BYTES_PER_TOKEN, Meter, estimated_tokens, may_have_run
from proxy.tenancy.tenant import calls_a_model
from proxy.transport.routes import Route
from proxy.transport.side_routes import delivers_calls

TAIL_BYTES = 4096
END_MARKER = b"data: [DONE]"

_FREE = re.compile(r"(de)?tokenize|api/show|.*:computeTokens|.*/cancel")
_VIDEOS = re.compile(r"videos(/edits|/extensions|/[^/]+/remix)?")
_USAGE = re.compile(rb'"(?:usage|usageMetadata)"')
_COUNT = re.compile(rb'"(\w+)": *(\d{1,12})')
# As OpenAI, Gemini, Ollama and Bedrock spell them. The first that is present counts.
_INPUT = (
    b"input_tokens",
    b"prompt_tokens",
    b"promptTokenCount",
    b"prompt_eval_count",
    b"inputTextTokenCount",
    b"total_tokens",
)
_OUTPUT = (b"output_tokens", b"completion_tokens", b"candidatesTokenCount", b"eval_count")
_TEXT = re.compile(rb'"(?:text|response)": *"')


@lru_cache(maxsize=1024)
def runs_a_model(method: str, route: Route) -> bool:
    """Whether budgets count the request. Counting tokens, listing and storing are free."""
    if method != "POST" or route.kind in (RouteKind.HISTORY, RouteKind.STORED, RouteKind.CONVERSATION):
        return False
    is_known = calls_a_model(route) or _VIDEOS.fullmatch(route.name) or delivers_calls(method, route.name)
    return bool(is_known) and not _FREE.fullmatch(route.name)


class _Named(msgspec.Struct):
    user: str = ""


def user_in(body: bytes) -> str:
    """The end user whom a request names, as those for embeddings and images can."""
    try:
        return msgspec.json.decode(body, type=_Named).user
    except (msgspec.DecodeError, ValueError, RecursionError):
        return ""


class SideUsage:
    """Reads along with a successful reply. Its token counts are at the end, or seldom at the start."""

    def __init__(self, meter: Meter | None) -> None:
        self._meter = meter
        self.estimates = bool(meter and meter.counts_tokens)
        self.sent = b""  # The request's body, unless it is an upload.
        self.has_begun = self._may_have_run = False
        self._head = self._tail = b""
        self._size = self._pieces = 0

    def feed(self, chunk: bytes) -> None:
        self.has_begun = True
        self._head += chunk[: TAIL_BYTES - len(self._head)]
        self._tail = self._tail[-TAIL_BYTES:] + chunk[-TAIL_BYTES:]
        if self.estimates:
            self._size += len(chunk)
            self._pieces += len(_TEXT.findall(chunk))

    def note_failure(self, error: BaseException) -> None:
        self._may_have_run = may_have_run(error)

    def add_up(self) -> None:
        if self._meter and self.estimates and (self.has_begun or self._may_have_run):
            self._meter.tokens = sum(self.reported() or ()) or self._estimate()

    async def settle(self) -> None:
        """Call before the reply's last bytes."""
        if self._meter:
            self.add_up()
            await self._meter.settle()

    def reported(self) -> tuple[int, int] | None:
        """The input and output tokens."""
        for part in self._tail, self._head:
            counts = dict(reversed(_COUNT.findall(_USAGE.split(part)[-1])))
            read, written = (
                next((counts[n] for n in names if n in counts), 0) for names in (_INPUT, _OUTPUT)
            )
            if read or written:
                return int(read), int(written)
        return None

    def _estimate(self) -> int:
        """Vectors, sound and pictures in a reply count for nothing."""
        is_stream = b"\ndata:" in self._head or b"\n{" in self._head  # Of about a token for each event.
        written = self._pieces if is_stream or not self._pieces else self._size // BYTES_PER_TOKEN
        return estimated_tokens(self.sent) + written
