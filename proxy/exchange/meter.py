"""Adds up one request's tokens for its budgets, and estimates those that the provider did not report."""

import asyncio
import re

from proxy.common.errors import ProviderError, ProxyError
from proxy.dialects.reply import Reply
from proxy.dialects.turn import Turn
from proxy.store.budgets import Claim

BYTES_PER_TOKEN = 4
ATTACHMENT_TOKENS = 1500  # About what a picture or a page costs. Its size in base 64 says little.
MAX_TOKENS = 10**10  # Of one request. A provider's wild figure must not overflow the sums.
SETTLE_SECONDS = 1.0  # The longest that the end of a response waits for the store.

_ATTACHMENT = re.compile(rb'(?:base64,|"(?:data|bytes)": ?"|"images": ?\[ ?")[A-Za-z0-9+/\\]{6000,}')
_FAILED_AFTER_SENDING = ("upstream_timeout", "upstream_broke")


def estimated_tokens(body: bytes) -> int:
    text, attachments = _ATTACHMENT.subn(b"", body)
    return len(text) // BYTES_PER_TOKEN + attachments * ATTACHMENT_TOKENS


def may_have_run(error: BaseException) -> bool:
    """Whether the model may have worked on a request that ended like this before any answer."""
    if isinstance(error, ProxyError):
        return error.code in _FAILED_AFTER_SENDING
    return isinstance(error, asyncio.CancelledError)


class Meter:
    def __init__(self, claim: Claim) -> None:
        self._claim = claim
        self.counts_tokens = any(account.budget.spec.count == "tokens" for account in claim.accounts)
        self.tokens = 0

    def add_round(self, turn: Turn, sent: bytes, reply: Reply, events: int) -> None:
        reported = turn.input_tokens + turn.output_tokens
        if reported > 0 and not turn.aborted:
            self.tokens += reported
        else:
            self._estimate(sent, reply, events)

    def add_cut_round(self, error: BaseException, sent: bytes, reply: Reply | None, events: int) -> None:
        """`reply` is None if no answer had begun."""
        if reply is None:
            self.tokens += estimated_tokens(sent) if may_have_run(error) else 0
        elif not isinstance(error, ProviderError) or _characters(reply):
            self._estimate(sent, reply, events)

    def _estimate(self, sent: bytes, reply: Reply, events: int) -> None:
        """Each event of a stream stands for at least a token, which also covers reasoning."""
        read, written = reply.tokens_so_far()
        self.tokens += read or estimated_tokens(sent)
        self.tokens += max(written, events, _characters(reply) // BYTES_PER_TOKEN)

    def close(self) -> "asyncio.Future[None] | None":
        return self._claim.close(min(self.tokens, MAX_TOKENS))

    async def settle(self) -> None:
        """Call before a response's last bytes, so that any replica knows of it by the next request."""
        if (written := self.close()) and self._claim.enforced:
            await asyncio.wait([written], timeout=SETTLE_SECONDS)


def _characters(reply: Reply) -> int:
    blocks = (*reply.text_blocks, *reply.side_texts)
    return reply.held + sum(len(piece) for block in blocks for piece in block.pieces)
