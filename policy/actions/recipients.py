"""Whom a step mails or invites. A recipient that cannot be told is `UNTOLD`."""

import json
import re
import unicodedata
from base64 import urlsafe_b64decode
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from policy.actions import unknowns
from policy.actions.json_values import MAX_DEPTH
from policy.actions.step import Step
from policy.actions.unknowns import UNTOLD
from policy.types import Call

MAX_ADDRESS = 320  # Characters, by RFC 5321.

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ROLE = re.compile(r"b?ccs?|recipients?|attendees?|invitees?|rcpt")
_LOOSE_ROLE = re.compile(
    r"tos?|destinations?|guests?|participants?|receivers?|addressees?"
)  # Or a date, a folder.
_NOT_SENT_TO = frozenset({"from", "sender", "reply", "replyto", "assigned", "name", "names", "count", "type"})
_ADDRESS_WORDS = frozenset({"email", "emails", "mail", "address", "addresses"})
_LOOKING = frozenset({"search", "list", "get", "find", "read", "count"})
_ACTING = frozenset(
    {
        "and",
        "then",
        "to",
        "send",
        "forward",
        "reply",
        "invite",
        "share",
        "notify",
        "post",
        "create",
        "add",
        "update",
    }
)
_MAY_HOLD_JSON = frozenset(
    {"body", "data", "json", "payload", "message", "arguments", "args", "params", "input"}
)
_RAW = re.compile(r"raw(?:message|email|mime)?|mime\w*|rfc822|eml")
_sends = re.compile(r"send|forward|reply|invit|share|notify|draft|compose").search
_sends_mail = re.compile(r"(?=.*(?:mail|outlook|smtp)).*(?:send(?!er)|forward|reply)").match
_sends_mail_in_code = re.compile(
    r"\b(?:a?i?o?smtplib|nodemailer|yagmail|sendgrid|send_mail|Net::SMTP)\b"
).search

_DISPLAY_NAME = re.compile(r'"[^"@]*+"\s*+(?=<)|(?<![^\s>])\([^()@]*+\)\s*+(?![^,;\n])')
_GROUP_NAME = re.compile(r"^[^@:<]*+:(?=.*@|\s*+$)")
_TOKEN = re.compile(r"""[^\s<>"()\[\]|]++""")
_is_address = re.compile(r"[^@%!]++@[\w-]++(?:\.[\w-]++)*+").fullmatch
_HEADER = re.compile(r"^(?:resent-)?(?:to|b?cc)[ \t]*+:(.*+(?:\n[ \t].*+)*+)", re.I | re.M)
_starts_with_header = re.compile(r"\s*+[A-Za-z][\w-]*+[ \t]*+:").match

_MAILERS = frozenset({"mail", "mailx", "s-nail", "mutt", "neomutt", "sendmail", "msmtp", "ssmtp"})
_TRANSPORTS = frozenset({"sendmail", "msmtp", "ssmtp"})
_OTHER_VALUES = frozenset({"-s", "-r", "-f", "-F", "-a", "-A", "-S", "-C", "--subject", "--from", "--attach"})
_HTTP_CLIENTS = frozenset({"curl", "wget", "http", "https", "xh"})

_last: tuple[Call | None, tuple[str, ...]] = None, ()  # One call can have thousands of steps.


def recipients(step: Step) -> tuple[str, ...]:
    global _last
    if step.found is None or "recipients" not in step.found:
        call, of_call = _last
        if call is not step.call:
            of_call = recipients_in(step.call.arguments, step.call.tool)
            _last = step.call, of_call
        in_code = [UNTOLD] if _sends_mail_in_code(step.code) else []
        step.note("recipients", tuple(dict.fromkeys([*of_call, *_of_command(step), *in_code])))
    return step.found["recipients"] if step.found else ()


def recipients_in(arguments: Any, tool: str = "") -> tuple[str, ...]:
    """Addresses in lower case, and other values, such as a list's name, that surely name a recipient."""
    name = tool.lower()
    words = {word.lower() for word in _WORD.findall(tool.rpartition("__")[2])}
    if words & _LOOKING and not words & _ACTING:  # The `to` of a search is a filter.
        return ()
    found = list(_walk(arguments, bool(_sends(name)), 0))
    if not (_sends(name) or any(is_sure or "@" in value for value, is_sure in found)):
        return ()
    if not found and _sends_mail(name):  # As a reply, or a draft that is sent by its id.
        return (UNTOLD,)
    return tuple(dict.fromkeys(value for value, _ in found))


def normal(address: str) -> str:
    local, at, domain = unicodedata.normalize("NFKC", address).lower().rpartition("@")
    try:
        return local + at + (domain if domain.isascii() else domain.encode("idna").decode()).rstrip(".")
    except UnicodeError:
        return UNTOLD


@lru_cache(maxsize=1024)
def _role_of(key: str) -> str:
    words = [word.lower() for word in _WORD.findall(key)]
    joined = "".join(words)
    if joined == "replyall":
        return "everyone"
    if _RAW.fullmatch(joined) and joined != "mimetype":
        return "raw"
    if any(map(_ROLE.fullmatch, words)) and not {"name", "names", "count", "type"}.intersection(words):
        return "sure"
    if not _NOT_SENT_TO.isdisjoint(words):
        return "other"
    if any(map(_LOOSE_ROLE.fullmatch, words[:1] + words[-1:])) or re.fullmatch(
        r"(?:mail|send)to|toaddrs?", joined
    ):
        return "loose"
    return "address" if words and words[-1] in _ADDRESS_WORDS else ""


def _walk(value: Any, sends: bool, depth: int) -> Iterator[tuple[str, bool]]:
    """Each recipient, and whether its key can mean nothing else."""
    if depth > MAX_DEPTH:
        yield UNTOLD, True
    elif isinstance(value := _decoded(value), list):
        for item in value:
            yield from _walk(item, sends, depth + 1)
    elif isinstance(value, dict):
        if isinstance(header := value.get("name", value.get("Name")), str) and len(value) == 2:
            value = {**value, header: value.get("value", value.get("Value"))}  # An item of `headers`.
        for key, item in value.items():
            yield from _of_field(key, item, sends, depth + 1)


def _of_field(key: str, item: Any, sends: bool, depth: int) -> Iterator[tuple[str, bool]]:
    role = _role_of(key[:100])
    if unknowns.START in key or (role == "everyone" and item) or (key == "input" and item == unknowns.OUTPUT):
        yield UNTOLD, role == "everyone"
    elif role in ("sure", "loose"):
        yield from ((each, role == "sure") for each in _listed(item, depth))
    elif role == "raw" and (texts := [each for each in _values(item) if isinstance(each, str) and each]):
        yield from ((each, False) for text in texts for each in _of_message(text) or [UNTOLD] * sends)
    elif not isinstance(item := _decoded(item) if sends or key.lower() in _MAY_HOLD_JSON else item, str):
        if role == "address" and sends and isinstance(item, list):
            yield from ((each, False) for text in item if isinstance(text, str) for each in _split(text))
        yield from _walk(item, sends, depth) if role != "other" else ()
    elif sends and role == "address":
        yield from ((each, False) for each in _split(item) if "@" in each or each == UNTOLD)
    elif sends and key.lower() in ("subject", "headers"):  # A line break there starts a header.
        yield from (
            (each, True) for each in _of_headers(item if key.lower() == "headers" else f"Subject: {item}")
        )
    elif sends and key.lower() in ("message", "data"):
        yield from ((each, False) for each in _of_message(item) if "@" in each)


def _values(item: Any) -> Iterable[Any]:
    return item.values() if isinstance(item, dict) else [item]


def _decoded(value: Any) -> Any:
    """Models often send a list or an object as JSON text."""
    if isinstance(value, str) and value[:20].lstrip()[:1] in ("[", "{"):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            pass
    return value


def _listed(value: Any, depth: int) -> list[str]:
    """The recipients under a key such as `to`."""
    if depth > MAX_DEPTH:
        return [UNTOLD]
    if isinstance(value := _decoded(value), list):
        return [each for item in value for each in _listed(item, depth + 1)]
    if not isinstance(value, dict):
        return _split(str(value)) if type(value) in (str, int) else []
    found = [each for key in value if "@" in key for each in _split(key)]
    labels: list[str] = []  # A name or a status. They stand for the recipient only if no address does.
    for key, item in value.items():
        is_address = _role_of(key[:100]) in ("sure", "loose", "address") or isinstance(item, list | dict)
        for each in _listed(item, depth + 1):
            (found if is_address or "@" in each or each == UNTOLD else labels).append(each)
    return found or labels


def _split(text: str) -> list[str]:
    """Mail programs disagree on odd lists, so all that any of them may take for an address counts."""
    if unknowns.START in text:
        return [UNTOLD, *(each for each in _split(unknowns.ANY.sub(",", text).replace(unknowns.START, ",")))]
    found: list[str] = []
    for piece in re.split(r"[,;\r\n]", _DISPLAY_NAME.sub("", unicodedata.normalize("NFKC", text))):
        name, bracket, rest = _GROUP_NAME.sub("", piece).partition("<")
        words = [word for word in _TOKEN.findall(name) if "@" in word or not bracket] + _TOKEN.findall(rest)
        if "@" in piece:
            found += map(_address, words)
        elif words:
            found.append(UNTOLD if "=?" in piece or "%40" in piece else " ".join(words).lower())
    return found


def _address(word: str) -> str:
    word = word.strip("'").removeprefix("mailto:")
    if (
        "@" not in word[1:]
        and word.count("@") < 2
        and word != "@"
        and not word.startswith(".")
        and "." not in word
    ):
        return word.lower()  # A name, or a handle such as `@dana`.
    return address if len(word) <= MAX_ADDRESS and _is_address(address := normal(word)) else UNTOLD


def _of_message(text: str) -> list[str]:
    """The recipients in the headers of a MIME message, as it is or in either kind of base64."""
    if not _starts_with_header(text):
        try:
            text = urlsafe_b64decode(text + "===").decode(errors="replace")
        except ValueError:
            return []
    return _of_headers(text)


def _of_headers(message: str) -> list[str]:
    head = message.lstrip().replace("\r\n", "\n").replace("\r", "\n").partition("\n\n")[0]
    found = [each for value in _HEADER.findall(head) for each in _split(value.replace("\n", ""))]
    return [*found, UNTOLD] if found and unknowns.START in head else found


def _of_command(step: Step) -> Iterable[str]:
    words = step.words[1:]
    if step.program in _MAILERS:
        return list(_of_mailer(step, words)) or [UNTOLD] * bool(step.stdin)
    if not words:
        return ()
    fields = list(_fields(words, is_http=step.program in _HTTP_CLIENTS))
    if step.program == "swaks":
        fields += [{"to": value} for field in fields for key, value in field.items() if key == "t"]
    if step.program in _HTTP_CLIENTS:
        fields.append({"input": step.stdin} if unknowns.START not in step.stdin else {})
    found = recipients_in(fields)
    if step.program in ("swaks", "send-mailmessage") or "send-email" in words[:4]:
        return found or [UNTOLD]
    return found if any("@" in each for each in found) else ()  # `--cc gcc` names no recipient.


def _fields(words: Sequence[str], *, is_http: bool) -> Iterator[dict[str, Any]]:
    """`--to a b`, `--cc=a`, `ToAddresses=a` and JSON, as the arguments of a tool."""
    option, has_value = "", False
    for word in words:
        if has_value and "@" not in word and unknowns.START not in word:
            option = ""
        if word.startswith("-"):
            option, _, word = word.lstrip("-").partition("=")
        is_data = is_http or len(option) > 1  # Not the text that `echo` prints or `grep -r` looks for.
        if is_data and word.lstrip().startswith(("{", "[")):
            yield {option: _decoded(word)}
        elif is_data and re.match(r"[\w.\[\]-]++=", word):
            pairs = (pair.partition("=") for pair in re.split(r"[&,](?=[\w.\[\]-]++=)", word))
            yield from ({key: unquote(value) if is_http else value} for key, _, value in pairs)
        elif word and "://" not in word:
            yield {option: word}
        has_value = bool(word)


def _of_mailer(step: Step, words: Sequence[str]) -> Iterator[str]:
    is_transport = step.program in _TRANSPORTS
    for before, word in zip(["", *words], words, strict=False):
        name, _, value = word.partition("=")
        if _HEADER.match(header := value if word.startswith("--") else word.removeprefix("-a")):
            yield from _of_headers(header)
        elif before in _OTHER_VALUES:
            continue
        elif not word.startswith("-"):
            yield from _split(word)
        elif name in ("--to", "--cc", "--bcc") or (word[:2] in ("-b", "-c") and not is_transport):
            yield from _split(value if word.startswith("--") else word[2:])
        elif name in ("--read-recipients", "-H") or re.fullmatch(r"-[a-z]?t[a-z]?", word):
            yield from _of_headers(step.stdin) or [UNTOLD]
