"""Times callgate beside a bare relay, on loopback. docs/performance.md gives the method."""


class BenchError(Exception):
    """A server did not start, or an answer was wrong, so its time would mean nothing."""
