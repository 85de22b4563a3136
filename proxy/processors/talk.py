"""What one processor knows of one request, and what it has to say about it."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from yarl import URL

from policy.types import Json, Part
from proxy.common.jsontext import dumps, loads
from proxy.processors.placeholders import Placeholders

if TYPE_CHECKING:
    from proxy.judging.context import RequestContext
    from proxy.processors.inputs import Inputs
    from proxy.transport.upstream import Upstreams

MAX_ANSWER_BYTES = 1 << 20
MAX_WARNINGS = 20  # Kept for one entry of the log.


class Talk:
    def __init__(
        self, ctx: "RequestContext", inputs: "Inputs", placeholders: Placeholders, upstreams: "Upstreams"
    ) -> None:
        self.context = ctx.policy_context  # The agent, team, subject and workspace.
        self.policy = ctx.policy
        self.placeholders = placeholders
        self.state: dict[str, Any] = {}  # The processor's own, until the model is asked again.
        self.instructions: list[tuple[str, bool]] = []  # System text to add, and whether it replaces.
        self.found: Counter[str] = Counter()  # What was replaced, by kind, for the log.
        self.warnings: list[str] = []
        self.ends_reply = False  # Set to end the reply here, as if at the model's own token limit.
        self.due: float | None = None  # When, by `time.monotonic`, to feed a filter even without new text.
        self._inputs, self._upstreams = inputs, upstreams

    @property
    def added_instructions(self) -> list[str]:
        """The system text that processors have added to the request."""
        return [text for text, _ in self._inputs.request.instructions]

    @property
    def parts(self) -> Sequence[Part]:
        """The conversation, as the processors have left it so far."""
        return self._inputs.parts

    def warn(self, reason: str) -> None:
        """Logs `reason`, and lets the text or call pass."""
        if reason not in self.warnings and len(self.warnings) < MAX_WARNINGS:
            self.warnings.append(reason)

    async def post(self, url: str, body: Json, key: str = "") -> Any:
        """Sends JSON with `key` as its bearer token, and returns the JSON answer. Follows no redirect."""
        headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {})
        session, proxy = self._upstreams.session, self._upstreams.proxy_for(URL(url))
        sent = session.post(url, data=dumps(body), headers=headers, proxy=proxy, allow_redirects=False)
        async with sent as response:
            if response.status != 200:
                raise ValueError(f"{response.url.origin()} answered with status {response.status}")
            answer = b""
            async for chunk in response.content.iter_any():
                answer += chunk
                if len(answer) > MAX_ANSWER_BYTES:
                    raise ValueError(f"the answer is over the limit of {MAX_ANSWER_BYTES >> 20} MiB")
        return loads(answer)
