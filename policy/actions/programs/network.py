"""Network clients whose files or commands are not plain from their words."""

import re
from posixpath import basename

from policy.actions import unknowns
from policy.actions.programs import roles, wrappers
from policy.actions.programs.invocation import Invocation

_METHODS = frozenset({"GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"})
_SOCKET_ADDRESS = re.compile(r"(?:tcp|udp|openssl|ssl|sctp)[46]?(?:-connect|(-l(?:isten)?))?:([^,]*+)", re.I)


def download(invocation: Invocation) -> str:
    """`curl -O` and `wget` save under the URL's last name."""
    roles.apply(invocation)
    is_saved = invocation.has("--remote-name") or invocation.step.program == "wget"
    if is_saved and not invocation.all("writes") and not invocation.has("--spider"):
        folder = invocation.last("folder") or "."
        for url in invocation.all("url"):
            name = basename(url.partition("?")[0]) or "index.html"
            invocation.shell.write(invocation.step, f"{folder}/{name}", unknowns.DOWNLOADED)
    return unknowns.DOWNLOADED


def httpie(invocation: Invocation) -> str:
    words = invocation.arguments
    method = words[:1] if "".join(words[:1]).upper() in _METHODS else []
    address, *items = words[len(method) :] or [""]
    invocation.values += [("method", word) for word in method]
    invocation.values.append(("url", "localhost" + address if address.startswith(":") else address))
    invocation.values += [("login" if re.match(r"[\w-]+:[^=]", item) else "body", item) for item in items]
    roles.apply(invocation)
    return unknowns.DOWNLOADED


def netcat(invocation: Invocation) -> str:
    if invocation.has("--listen"):
        invocation.values = [value for value in invocation.values if value[0] != "host"]
    roles.apply(invocation)
    if invocation.has("--exec"):
        invocation.step.add_trait("remote-shell")
    return unknowns.DOWNLOADED


def socat(invocation: Invocation) -> str:
    shell, step = invocation.shell, invocation.step
    text = invocation.stdin
    for address in invocation.arguments:
        kind, _, rest = address.partition(",")[0].partition(":")
        if socket := _SOCKET_ADDRESS.match(address):
            shell.trace.connect(step, "" if socket[1] else socket[2])
        elif kind.lower() in ("exec", "system", "shell"):
            text += shell.fork().run_text(rest.strip("'\"") or "sh", unknowns.DOWNLOADED)
        elif kind.lower() in ("file", "open", "gopen"):
            text += shell.read(step, rest)
    shell.trace.send(step, text)
    return unknowns.DOWNLOADED


def secure_shell(invocation: Invocation) -> str:
    """The remote command is judged like a local one that starts in the home folder."""
    roles.apply(invocation)
    remote = wrappers.elsewhere(invocation.shell, "~")
    if invocation.rest:
        return wrappers.run_joined(invocation, remote)
    return remote.run_text(invocation.shell.trace.fill_in(invocation.stdin)) + unknowns.OUTPUT


HANDLERS = {"download": download, "httpie": httpie, "netcat": netcat, "socat": socat, "ssh": secure_shell}
