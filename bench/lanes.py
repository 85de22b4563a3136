"""A lane is one kind of request to one server, and the check of its answers."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

from aiohttp import ClientError, ClientSession

from bench import BenchError
from bench.content import has_first_token
from bench.servers import Server

_NUMBERS = count(1)  # No two requests of a run get the same call, so a cache of verdicts is of no help.


@dataclass
class Sample:
    number: int
    status: int
    body: bytes
    seconds: float
    first_token: float | None


class Lane(ABC):
    clients = 8

    def __init__(self, client: ClientSession, server: Server, path: str, headers: dict[str, str]) -> None:
        self.server = server
        self._client, self._url = client, server.origin + path
        self._headers = {"Content-Type": "application/json", **headers}

    @abstractmethod
    def request(self, number: int) -> bytes: ...

    @abstractmethod
    def verify(self, number: int, answer: bytes) -> None:
        """Raises ValueError, LookupError or TypeError unless it is the right answer."""

    async def ask(self, on_first_token: Callable[[], object] = lambda: None) -> Sample:
        number, chunks, first_token = next(_NUMBERS), [], None
        body, start = self.request(number), time.perf_counter()
        try:
            async with self._client.post(
                self._url, data=body, headers=self._headers, proxy=self.server.proxy, ssl=self.server.trust
            ) as response:
                is_stream = response.content_type != "application/json"
                while chunk := await response.content.readany():
                    chunks.append(chunk)
                    if is_stream and first_token is None and has_first_token(b"".join(chunks[-2:])):
                        first_token = time.perf_counter() - start
                        on_first_token()
                seconds = time.perf_counter() - start
        except (ClientError, TimeoutError) as error:
            raise BenchError(f"{self.server.name} did not answer: {error!r}") from error
        return Sample(number, response.status, b"".join(chunks), seconds, first_token)

    def check(self, sample: Sample) -> None:
        """It is apart from `ask`, so that checking takes no core from a server that is being timed."""
        try:
            if sample.status != 200:
                raise ValueError(f"the status is {sample.status}")
            self.verify(sample.number, sample.body)
        except (ValueError, LookupError, TypeError) as error:
            ending = sample.body[-600:].decode(errors="replace")
            raise BenchError(
                f"a wrong answer from {self.server.name}: {error!r}. It ends:\n{ending}"
            ) from error
