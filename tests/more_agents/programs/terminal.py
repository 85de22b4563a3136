"""Runs a program in a terminal, and quits it once it has shown some text: terminal.py TEXT COMMAND..."""

import contextlib
import os
import pty
import re
import select
import sys
import termios
import time

awaited, *command = sys.argv[1:]
child, terminal = pty.fork()
if not child:
    termios.tcsetwinsize(0, (50, 200))
    os.execvpe(command[0], command, os.environ | {"TERM": "xterm-256color"})
shown, pressed = b"", 0
with contextlib.suppress(OSError):  # Reading fails once the program has ended.
    while True:
        data = os.read(terminal, 1 << 16) if select.select([terminal], [], [], 0.2)[0] else b""
        if b"\x1b[6n" in data:  # It asks where the cursor is.
            os.write(terminal, b"\x1b[1;1R")
        text = re.sub(rb"\x1b\[[\d;?<>]*[ -/]*[@-~]", b"", data)
        print(text.decode(errors="replace"), end="", flush=True)
        shown += text
        if awaited.encode() in shown and time.monotonic() > pressed + 0.5:
            os.write(terminal, b"\x03")
            pressed = time.monotonic()
