"""Processors as users would write them. The proxy loads this file."""

import asyncio
import time
from pathlib import Path

from proxy.processors import Abort, Processor


class Swap(Processor):
    old: str
    new: str
    per: str = "reply"

    def input(self, part, talk):
        return part.text.replace(self.old, self.new)

    async def output(self, text, talk):
        return text.replace(self.old, self.new)


class Bracket(Processor):
    per: str = "sentence"

    async def output(self, text, talk):
        return f"<{text}>"


class Moody(Processor):
    """Does what the text tells it to."""

    per: str = "reply"

    def output(self, text, talk):
        if "forbid" in text:
            raise Abort("It is forbidden.", "Leave that word out.")
        if "crash" in text:
            raise RuntimeError(f"cannot read {text}")
        if "hang" in text:
            time.sleep(5)
        if "frown" in text:
            talk.warn("Frowned upon.")
        return 7 if "number" in text else None

    def input(self, part, talk):
        return self.output(part.text, talk)

    def call(self, call, talk):
        self.output(str(call.arguments), talk)


class Witness(Processor):
    def output(self, text, talk):
        talk.warn(f"Saw: {text}")


class Waiting(Processor):
    """Objects, but only once the file that the text names exists."""

    async def output(self, text, talk):
        while not Path(text).exists():
            await asyncio.sleep(0.02)
        raise Abort("Too late.")
