"""Server-sent events: network reads in, whole payloads out."""

from proxy.errors import unreadable

MAX_EVENT_BYTES = 64 << 20  # A closing event repeats the whole reply, images included.
_CR, _LF = b"\r\n"  # `in` finds a number several times faster than a string.


class EventReader:
    """Yields each event's data as one line, and each comment with its colon."""

    def __init__(self) -> None:
        self._unfinished = bytearray()
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        if self._after_cr or _CR in chunk:
            chunk = self._with_plain_newlines(chunk)
        if self._unfinished or not chunk.endswith(b"\n\n"):
            chunk = self._whole_events(chunk)
        if chunk.startswith(b"data: "):
            # Most streams are nothing but one-line events.
            payloads = chunk[6:-2].split(b"\n\ndata: ")
            if _LF not in b"".join(payloads):
                return payloads
        return [payload for event in chunk.split(b"\n\n") if (payload := _payload(event))]

    def close(self) -> list[bytes]:
        """The last event of a server that leaves out the final blank line."""
        return self.feed(b"\n\n\n")

    def _with_plain_newlines(self, chunk: bytes) -> bytes:
        rest = chunk.removeprefix(b"\n") if self._after_cr else chunk
        self._after_cr = chunk.endswith(b"\r")
        return rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")

    def _whole_events(self, chunk: bytes) -> bytes:
        searched = max(len(self._unfinished) - 1, 0)
        self._unfinished += chunk
        end = self._unfinished.rfind(b"\n\n", searched)
        if end < 0:
            if len(self._unfinished) > MAX_EVENT_BYTES:
                raise unreadable(f"one event is over the limit of {MAX_EVENT_BYTES >> 20} MiB")
            return b""
        whole = bytes(self._unfinished[: end + 2])
        del self._unfinished[: end + 2]
        return whole


def _payload(event: bytes) -> bytes:
    name, _, rest = event.partition(b"\ndata: ")
    if name.startswith(b"event: ") and name != b"event: error" and b"\n" not in name and b"\n" not in rest:
        return rest
    lines = event.split(b"\n")
    # A space joins the lines as well as a newline does, since the data is JSON.
    data = b" ".join(line[5:].removeprefix(b" ") for line in lines if line.startswith(b"data:"))
    if data and b'"error"' not in data and any(line.replace(b" ", b"") == b"event:error" for line in lines):
        return b'{"type":"error","error":%b}' % data
    return data or next((line for line in lines if line.startswith(b":")), b"")


def named_event(name: str, data: bytes) -> bytes:
    if not name.isprintable():
        raise unreadable("an event's type has control characters")
    return b"event: %b\ndata: %b\n\n" % (name.encode(), data)
