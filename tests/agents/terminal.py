"""A person at a terminal."""

import contextlib
import os
import pty
import re
import select
import signal
import subprocess
import termios
import time

_CONTROL = re.compile(rb"\x1b\[[\d;?<>=]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)")


class Terminal:
    def __init__(self, command, cwd, env):
        self._screen, inner = pty.openpty()
        termios.tcsetwinsize(inner, (50, 200))
        self._process = subprocess.Popen(
            ["setsid", "--ctty", *command],
            cwd=cwd,
            env=env | {"TERM": "xterm-256color"},
            **dict.fromkeys(["stdin", "stdout", "stderr"], inner),
        )
        os.close(inner)
        self._raw = b""

    @property
    def text(self):
        """All that was shown, without white space: full-screen programs move the cursor instead."""
        return "".join(_CONTROL.sub(b"", self._raw).decode(errors="replace").split())

    def read(self, seconds):
        deadline = time.monotonic() + seconds
        with contextlib.suppress(OSError):  # The program has ended.
            while select.select([self._screen], [], [], max(deadline - time.monotonic(), 0))[0]:
                self._raw += (data := os.read(self._screen, 1 << 16))
                if b"\x1b[6n" in data:  # It asks where the cursor is.
                    os.write(self._screen, b"\x1b[1;1R")
        time.sleep(max(deadline - time.monotonic(), 0))

    def sees(self, pattern, seconds=90):
        """Waits for a pattern, whose spaces are left out."""
        deadline = time.monotonic() + seconds
        while not (found := re.search(pattern.replace(" ", ""), self.text)):
            assert time.monotonic() < deadline, f"no {pattern!r} in {self.text[-3000:]}"
            self.read(0.2)
        return found

    def types(self, line):
        for keys in line, "\r":
            self.read(1)  # Or Enter would count as part of a paste.
            os.write(self._screen, keys.encode())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        os.close(self._screen)
