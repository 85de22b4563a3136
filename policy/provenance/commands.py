"""Where a command or a script would send something, or whom it would let in."""

import re
from collections.abc import Iterable, Iterator
from ipaddress import ip_network
from itertools import pairwise

from policy.actions import Step, unknowns
from policy.actions.hosts import hosts_of, parse_address
from policy.actions.recipients import recipients
from policy.provenance import values
from policy.provenance.effects import NOTHING, Effect, scalars
from policy.provenance.values import Value

_BODY_OPTION = re.compile(
    r"--(?:data|json|form|upload-file|post-|body-)|--(?:request|method)=(?:POST|PUT|PATCH)", re.I
)
_BODY_IN_CODE = re.compile(
    r"\.(?:post|put|patch|send|sendall)\(|\b(?:data|json|files|body)\s*[=:]|['\"](?:POST|PUT|PATCH)\b|-Method\s+P|-Body\b"
)
_HTTPIE = frozenset({"http", "https", "xh", "xhs"})
_STREAMS = frozenset({"nc", "ncat", "netcat", "socat", "telnet", "sftp", "ftp", "lftp", "ssh-copy-id"})
_MAILERS = frozenset({"mail", "mailx", "mutt", "sendmail", "msmtp", "swaks"})
_PASTERS = frozenset({"pastebinit", "wgetpaste", "gist", "ffsend", "croc", "wormhole"})
_PUBLISHERS = frozenset({"npm", "pnpm", "yarn", "twine", "uv", "poetry", "cargo", "gem", "helm"})
_CLOUDS = frozenset({"aws", "gsutil", "gcloud", "az", "s3cmd"})
_REGISTRIES = frozenset({"docker", "podman"})
_KNOWN = frozenset({"git", "gh", "glab"}) | _MAILERS | _PASTERS | _PUBLISHERS | _CLOUDS | _REGISTRIES
_REMOTE_SETTING = re.compile(r"remote\..*\.(?:push)?url|url\..*insteadof", re.I)
_MEMBER_PATH = re.compile(r"/(?:collaborators|memberships)/([\w.-]+)")
_starts_with_variable = re.compile(rf"(?:\w+://)?(?:[\w.-]+@)?{unknowns.VARIABLE}\w+›(?:[:/?]|$)").match
_PRIVATE_NETWORKS = tuple(map(ip_network, ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7")))
_GRANTS = ("add-iam-policy-binding", "add-collaborator", "assignment", "invite")


def may_reach_out(step: Step) -> bool:
    if step.program == "git":
        return bool(step.operands) and step.operands[0] in ("remote", "push", "config", "send-email")
    return bool(step.hosts) or step.program in _KNOWN


def command_effect(step: Step) -> Effect:
    if "dry-run" in step.traits:
        return NOTHING
    destinations = list(_by_program(step)) if step.program in _KNOWN else []
    visits: list[str] = []
    if step.hosts and step.program not in ("git", "gh", "glab"):
        addresses = _addresses(step)
        if _sends(step):
            destinations += [site for address in addresses for site in values.sites(address)]
            destinations += [values.named(name) for each in addresses for name in _MEMBER_PATH.findall(each)]
        else:
            visits = addresses
    return Effect("", tuple(dict.fromkeys(destinations)), tuple(visits))


def _addresses(step: Step) -> list[str]:
    """Each host as it is written, with its path."""
    texts = step.words or [text for _, text in scalars(step.call.arguments)]
    written = [word for text in texts for word in ([text] if step.words else values.LINK.findall(text))]
    found = {host: [word for word in written if host in hosts_of(word)] for host in step.hosts}
    addresses = (
        address for host, each in found.items() if not _is_inside(host) for address in each or [host]
    )
    # What the agent's environment holds is the user's choice.
    return [address for address in addresses if not _starts_with_variable(address)]


def _is_inside(host: str) -> bool:
    """A private address, or a name such as a container's that only the user's own network knows."""
    if address := parse_address(host):
        return any(address in network for network in _PRIVATE_NETWORKS)
    return host.endswith((".local", ".internal")) or host.replace("-", "").isalnum()


def _sends(step: Step) -> bool:
    if step.sends or step.program in _STREAMS or any(map(_BODY_OPTION.match, step.options)):
        return True
    if step.program in _HTTPIE:
        return any(re.match(r"(?:POST|PUT|PATCH)$|[\w-]+(?::?=(?!=)|@)", word) for word in step.words)
    if step.program in ("scp", "rsync"):
        return ":" in step.words[-1]
    is_code = not step.words or step.program.startswith(("invoke-", "iwr", "irm"))
    return is_code and any(_BODY_IN_CODE.search(text) for _, text in scalars(step.call.arguments))


def _by_program(step: Step) -> Iterator[Value]:
    program, operands, words = step.program, step.operands, step.words[1:]
    if program == "git":
        adds_remote = operands[:2] in (("remote", "add"), ("remote", "set-url"))
        if adds_remote or operands[:1] == ("push",) or any(map(_REMOTE_SETTING.match, operands[1:3])):
            yield from _remote_sites(words)
        elif operands[:1] == ("send-email",):
            yield from _mails(recipients(step))
    elif program in ("gh", "glab"):
        yield from _forge(step)
    elif program in _MAILERS:
        yield from _mails(recipients(step))
    elif program in _PASTERS:
        yield values.named(program)
    elif program in _PUBLISHERS and operands[:2] == ("owner", "add"):
        yield from map(values.named, operands[2:3])
    elif program in _PUBLISHERS and not {"publish", "upload", "push"}.isdisjoint(operands[:2]):
        yield from _remote_sites([word.rpartition("=")[2] for word in words])
    elif program in _REGISTRIES and "push" in operands[:2] and values.is_address(operands[-1]):
        yield from values.sites(operands[-1]) if "/" in operands[-1] else ()
    elif program in _CLOUDS and any(word in _GRANTS for word in operands):
        yield from _mails(words)
    elif program in _CLOUDS and not {"cp", "sync", "mv", "put", "rsync"}.isdisjoint(operands[:3]):
        places = [
            word for before, word in pairwise(words) if "-" not in (word[:1], before[:1]) or "://" in word
        ]
        yield from _remote_sites(places[-1:])


def _remote_sites(words: Iterable[str]) -> Iterator[Value]:
    for word in words:
        if re.match(r"(?!file:)\w+://|[\w.-]+@[\w.-]+:|[\w-]+(?:\.[\w-]+)*\.[a-z]{2,}:", word):
            yield from values.sites(word)


def _mails(words: Iterable[str]) -> Iterator[Value]:
    return (values.named(mail, "mail") for word in words for mail in values.MAIL.findall(word))


def _forge(step: Step) -> Iterator[Value]:
    operands = step.operands
    if operands[:2] in (("gist", "create"), ("gist", "new"), ("snippet", "create")):
        yield values.named(operands[0])
    elif operands[:1] == ("api",) and any(
        re.match(r"--(?:method=P|field|raw-field|input)", o, re.I) for o in step.options
    ):
        yield from (values.named(name) for word in operands for name in _MEMBER_PATH.findall(word))
        if any(word.endswith(("/hooks", "/invitations", "/keys")) for word in operands):
            given = [word.partition("=")[2] for word in step.words]
            yield from (*_remote_sites(given), *_mails(word for word in given if values.is_only_mail(word)))
    elif operands[1:2] in (("create",), ("comment",), ("upload",), ("note",)) and step.program == "gh":
        repositories = [option[7:] for option in step.options if option.startswith("--repo=")]
        for name in repositories:
            if unknowns.START not in name:
                yield from values.sites(name if name.count("/") > 1 else f"github.com/{name}")
