"""Runs the agent as if the user had started it: same terminal, same signals, same exit status."""

import asyncio
import os
import signal
import subprocess
from contextlib import suppress
from types import FrameType

_FROM_THE_KEYBOARD = ("SIGINT", "SIGQUIT")
_PASSED_ON = (*_FROM_THE_KEYBOARD, "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


async def run_to_end(command: list[str], environ: dict[str, str]) -> int:
    """Returns the exit status as a shell reports it."""
    child = subprocess.Popen(command, env=environ, close_fds=False)

    def pass_on(number: int, frame: FrameType | None) -> None:
        # The terminal has already sent these to both of us, and a second Ctrl-C makes most agents quit.
        if not (signal.Signals(number).name in _FROM_THE_KEYBOARD and _has_the_keyboard()):
            child.send_signal(number)

    numbers = [number for number in signal.Signals if number.name in _PASSED_ON]
    before = {number: signal.signal(number, pass_on) for number in numbers}
    try:
        status = await asyncio.to_thread(child.wait)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    return status if status >= 0 else 128 - status


def _has_the_keyboard() -> bool:
    if os.name == "nt":
        return True
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
