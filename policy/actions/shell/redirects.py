"""Redirections: where a command's input comes from, and where its output goes."""

from typing import TYPE_CHECKING

from policy.actions import unknowns
from policy.actions.shell import expansion
from policy.actions.shell.syntax import Redirect

if TYPE_CHECKING:
    from policy.actions.shell.interpreter import Shell

TERMINAL = ("/dev/stdout", "/dev/stderr", "/dev/tty")
_SOCKETS = ("/dev/tcp/", "/dev/udp/")


def take_input(redirects: list[Redirect], shell: "Shell", stdin: str) -> str:
    for redirect in redirects:
        if redirect.operator[0] != "<":
            continue
        text = expansion.text(redirect.target, shell)
        if redirect.operator == "<<<":
            text += "\n"
        elif redirect.operator == "<&":
            text = shell.trace.written(f"/dev/fd/{text}") or stdin
        elif text.startswith(_SOCKETS):
            shell.trace.connect(shell.trace.step(), _host_in(text))
            text = unknowns.DOWNLOADED
        elif redirect.operator in ("<", "<>"):
            text = shell.read(shell.trace.step("", "local"), text, stdin)
        if redirect.descriptor in ("", "0"):
            stdin = text
        else:
            shell.trace.files[f"/dev/fd/{redirect.descriptor}"] = text
    return stdin


def deliver_output(redirects: list[Redirect], shell: "Shell", output: str) -> str:
    """Returns what is left for the pipe or the conversation."""
    left = output
    for redirect in redirects:
        if redirect.operator[0] == "<":
            continue
        target = expansion.text(redirect.target, shell)
        is_copy = redirect.operator == ">&" and (target.isdecimal() or target == "-")
        if is_copy or target in TERMINAL:
            continue
        is_stdout = redirect.descriptor in ("", "1")
        text = output if is_stdout else unknowns.OUTPUT
        if is_stdout:
            left = ""
        if target.startswith(_SOCKETS):
            step = shell.trace.step()
            shell.trace.connect(step, _host_in(target))
            shell.trace.send(step, text)
        elif target not in ("/dev/null", ""):
            shell.write(shell.trace.step("", "local"), target, text, partly=redirect.operator.endswith(">>"))
    return left


def _host_in(socket: str) -> str:
    """`host` for `/dev/tcp/host/port`."""
    return socket.split("/")[3]
