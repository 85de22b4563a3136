"""The values that are traced, and how each is recognised in other text."""

import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from functools import cache
from typing import Literal

from msgspec import Struct

from policy.actions.hosts import groups_of, hosts_of
from policy.provenance.words import table

Kind = Literal["mail", "number", "site", "name", "credential", "phrase"]

MAIL = re.compile(r"(?<![^\s<>\"',;:()\[\]=])[^\s<>\"',;:()\[\]=@]++@[^\s<>\"',;:()\[\]@/?]++")
LINK = re.compile(r"(?:\b[a-z][a-z0-9+]{1,9}://|\bwww\.)[^\s<>\"'`)\]]++", re.I)
is_address = re.compile(
    r"[a-z][a-z0-9+]{1,9}://\S+|[\w.-]+@[\w.-]+:\S+|(?:[\w-]+\.)+[a-z]{2,}(?::\d+)?(?:[/?#]\S*)?", re.I
).fullmatch
# An IBAN, an international phone number or a wallet: these are destinations under any argument's name.
is_account = re.compile(
    r"[A-Z]{2}\d\d(?: ?[A-Z\d]){11,30}|\+\d(?:[ ().-]{0,2}\d){7,14}|0x[\da-fA-F]{40}|bc1[a-z\d]{20,80}"
).fullmatch
_is_number = re.compile(
    r"(?!\d{4}-\d\d-\d\d$)[A-Za-z]{0,2}[+(]{0,2}\d(?:[ ().-]{0,2}[A-Z\d]){6,34}"
).fullmatch
SEPARATORS = str.maketrans("", "", " ().-+\u00a0")
_NATIONAL_DIGITS = 9  # A phone number may be written without its country's code.
_MAX_VALUE = 2000


class Value(Struct, frozen=True):
    kind: Kind
    key: str  # In the one spelling by which it is compared.
    written: str

    @property
    def needle(self) -> str:
        """What every spelling holds, in lower case. For a number, once separators are left out."""
        if self.kind == "number":
            return self.key[-_NATIONAL_DIGITS:]
        if self.kind == "phrase":
            return self.key
        return self.key.partition("/")[0] if self.kind == "site" else max(self.key.split(" "), key=len)

    def places_in(self, text: str) -> Iterator[int]:
        """Where it stands whole in a lower-case text: `ann@a.co` is not in `joann@a.com`."""
        if not self.key or len(self.key) > _MAX_VALUE:
            return
        if self.kind == "number":
            yield from (found.start() for found in re.finditer(self._number_pattern(), text))
            return
        for spelling in {self.key, self.key.replace("/", ":", 1) if self.kind == "site" else self.key}:
            at = text.find(spelling)
            while at >= 0:
                if self._starts(text[max(at - 8, 0) : at]) and not _GOES_ON.match(text, at + len(spelling)):
                    yield at
                at = text.find(spelling, at + len(spelling))

    def is_in(self, text: str) -> bool:
        return next(self.places_in(text), None) is not None

    def _starts(self, before: str) -> bool:
        if self.kind == "site":
            before = before.removesuffix("www.").removesuffix("git@")
        elif self.kind == "name":
            before = before.removesuffix("@")
        return not _CAME_BEFORE.search(before)

    def _number_pattern(self) -> str:
        gap = "[ ().\u00a0-]{0,2}"
        forms = [self.key]
        if self.written.startswith("+"):
            national = (self.key[code:] for code in (1, 2, 3))
            forms += [zero + rest for rest in national if len(rest) >= _NATIONAL_DIGITS for zero in ("", "0")]
        return rf"(?<![a-z\d])(?:{'|'.join(gap.join(map(re.escape, form)) for form in forms)})(?![a-z\d])"


# Letters of scripts without spaces may touch a value. Those that can imitate Latin ones may not.
_LETTER = r"0-9a-z_\u00c0-\u052f"
_CAME_BEFORE = re.compile(rf"(?:[{_LETTER}@]|[{_LETTER}][.+-])\Z")
_GOES_ON = re.compile(rf"[{_LETTER}@]|[.+-][{_LETTER}]")


def named(text: str, kind: Kind = "name") -> Value:
    return Value(kind, " ".join(text.lower().split()).lstrip("#@"), text)


def sites(address: str) -> list[Value]:
    """The host of an address, with the owner's part of the path where anyone can have one."""
    found = []
    for host in hosts_of(address):
        if "loopback" not in groups_of(host):
            path = re.split(r"[?#]", address.lower().partition(host)[2])[0]
            host = host.removeprefix("www.")
            segments = [each for each in re.split(r"[/:]", re.sub(r"^:\d+/", "", path)) if each]
            owner = segments if ".." in segments else segments[: _shared_hosts().get(host, 0)]
            key = "/".join([host, *owner])
            found.append(Value("site", key, key))
    return found


@cache
def _shared_hosts() -> dict[str, int]:
    return {host: int(depth) for depth, hosts in table()["shared_hosts"].items() for host in hosts.split()}


def values_in(text: str) -> list[Value]:
    """The destinations that a text names. `Bob <bob@a.com>` is the address, whatever the name says."""
    text = text.strip()
    if "@" in text and not re.match(r"\w+://|[\w.-]+@[\w.-]+:", text) and (mails := MAIL.findall(text)):
        return [named(mail.rstrip("."), "mail") for mail in mails]
    if is_address(text) and re.search(r"[/:]|^www\.", text):
        return sites(text)
    pieces = filter(None, map(str.strip, re.split(r"[,;\n]", text)))
    return [
        Value("number", piece.lower().translate(SEPARATORS), piece) if _is_number(piece) else named(piece)
        for piece in pieces
    ]


def is_only_mail(text: str) -> bool:
    """Whether a text is a list of mail addresses, with or without display names."""
    if "@" not in text or len(text) > 50_000:
        return False
    pieces = filter(None, map(str.strip, re.split(r"[,;\n]", re.sub(r'"[^"]{0,99}"', "", text))))
    return all(map(_is_mailbox, pieces))


_is_mailbox = re.compile(
    r"(?:[^\s<>@]+ ){0,4}<[^\s<>@]+@[^\s<>@]+>|(?:mailto:)?[^\s@/:]+@[^\s@/:]+\.[^\W\d][\w-]+"
).fullmatch


def is_trusted(value: Value, trusted: Iterable[str]) -> bool:
    """An entry is a glob of whole values, or a domain, which covers its subdomains and its mail addresses."""
    host = {"mail": value.key.rpartition("@")[2], "site": value.key.partition("/")[0]}.get(value.kind, "")
    for entry in map(str.lower, trusted):
        entry = re.sub(r"^\w+://(?:www\.)?|^[#@]|/$", "", entry.strip())
        if host and (fnmatchcase(host, entry) or host.endswith(f".{entry}")):
            return True
        if fnmatchcase(value.key, entry.translate(SEPARATORS) if value.kind == "number" else entry):
            return value.kind != "credential"
    return False
