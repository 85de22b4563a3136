"""Holds a reply's text from where a call may open in it, for every API."""

from policy.text_formats.marks import Marks
from proxy.dialects.turn import TextBlock


class TextHold:
    """Text passes up to a mark. All that follows in the round stays in `unsent`, as may a mark's start."""

    def __init__(self, marks: Marks, prefill: str = "") -> None:
        self.marks, self._prefill = marks, prefill
        # The start of a mark, which the agent has already.
        self._tail = prefill[marks.partial_at(prefill) :] if prefill else ""
        self.begin()

    def begin(self) -> None:
        self.unsent: dict[TextBlock, list[str]] = {}
        self.is_holding = bool(self._prefill and self.marks.search(self._prefill))
        self.calm: TextBlock | None = (
            None  # In this block, a piece without a mark's first character may pass.
        )
        self._begun: set[TextBlock] = set()  # Those whose start is known not to be a call's.

    def feed(self, text_block: TextBlock, text: str) -> str:
        """The text that may be sent now."""
        if not text:
            return ""
        self.calm = None
        # What was kept back in another block can no longer go out before this one.
        if self.is_holding or (self.unsent and text_block not in self.unsent):
            self.is_holding = True
            self.unsent.setdefault(text_block, []).append(text)
            return ""
        text = "".join(self.unsent.pop(text_block, ())) + text
        sendable = text[: self._sendable(text_block, text)]
        if len(sendable) < len(text):
            self.unsent[text_block] = [text[len(sendable) :]]
        elif text_block in self._begun:
            self.calm = text_block
        # If the rest is denied, the next round goes on from here.
        sent = self._tail + sendable
        self._tail = sent[self.marks.partial_at(sent) :] if self.unsent else ""
        return sendable

    def _sendable(self, text_block: TextBlock, text: str) -> int:
        if text_block not in self._begun:
            if (opens := self.marks.opens_at_start(text)) is not False:
                self.is_holding = bool(opens)
                return 0
            if not text.isspace():
                self._begun.add(text_block)
        seen = self._tail + text
        mark = self.marks.search(seen)
        self.is_holding = bool(mark)
        return max((mark.start() if mark else self.marks.partial_at(seen)) - len(self._tail), 0)

    def may_hold(self, text: str) -> bool:
        """Whether any of a block's whole text could be kept back."""
        if self.unsent or self.is_holding or self._tail or self.marks.search(text):
            return True
        return self.marks.partial_at(text) < len(text) or self.marks.opens_at_start(text) is not False
