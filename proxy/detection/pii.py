"""Patterns for personal data, each with a check that rejects look-alikes."""

import ipaddress
import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Literal

import phonenumbers

from proxy.detection.scanner import Pattern

Kind = Literal["email", "iban", "card", "national_id", "ip", "phone"]

_START = r"(?:\b|\\[nrt])"  # A word also starts after an escape, as in JSON inside a string.
_GAP = r"[ \x{a0}\x{202f}]"
_DASH = r"[\x{2010}-\x{2013}-]"  # Models write numbers with hyphens that do not break.
_BREAK = r"[ \x{a0}\x{202f}\x{2010}-\x{2013}.-]"
_LETTER = r"A-Za-z0-9\x{c0}-\x{d6}\x{d8}-\x{f6}\x{f8}-\x{24f}"
# Greek, Cyrillic, Armenian, Hebrew, Arabic and Devanagari, in which a space shows where a word starts.
_OTHER_LETTER = r"\x{386}-\x{481}\x{48a}-\x{556}\x{561}-\x{587}\x{5d0}-\x{5ea}\x{620}-\x{64a}\x{900}-\x{963}"
_IS = r"""(?i:[ _-]?(?:number|num|no|nr|id))?\\?["']?(?i: is| at| on)?[ .:=#*]{0,5}(?:\\?["'])?"""
_IN_A_NUMBER = re.compile(r"\d\.\Z")
_IN_A_CODE = re.compile(r"(?:\d[.-]|[A-Z]{2}-)\Z")
_IN_A_ROW = re.compile(r"\d[\s.-]\Z")
_NON_DIGITS = re.compile(r"\D")

# Endings that make `icon@2x.png` or `model@v2.json` a file's name.
_FILE_ENDINGS = re.compile(
    r"(?i)\.(png|jpe?g|gif|svg|webp|avif|ico|css|[cm]?jsx?|tsx?|json|ya?ml|html?|txt|pdf|lock|patch|tgz|gz"
    r"|service|socket|timer|target)\Z"
)
_IBAN_LENGTHS = {
    15: "NO",
    16: "BE",
    18: "DK FI FO GL NL",
    19: "MK SI",
    20: "AT BA EE KZ LT LU XK",
    21: "CH HR LI LV",
    22: "BG BH CR DE GB GE IE ME RS VA",
    23: "AE GI IL IQ",
    24: "AD CZ ES MD PK RO SA SE SK TN VG",
    25: "PT",
    26: "IS TR",
    27: "FR GR IT MC MR SM",
    28: "AL AZ BY CY DO GT HU LB PL SV",
    29: "BR EG PS QA UA",
    30: "JO KW MU",
    31: "MT SC",
}
_CARD_SCHEMES = re.compile(
    r"4\d{12}(\d{3}){0,2}|(5[1-5]|2[2-7])\d{14}|3[47]\d{13}|3[0689]\d{12}|(35|5[06-8]|6\d)\d{14,17}"
)
_TRUNK_REGIONS = ("GB", "DE", "FR", "NL", "AU", "IN", "JP")  # Their numbers are dialled with a leading 0.


def _digits(value: str) -> str:
    return _NON_DIGITS.sub("", value)


def _passes_luhn(value: str) -> bool:
    numbers = [int(digit) for digit in reversed(_digits(value))]
    return (sum(numbers[::2]) + sum(sum(divmod(2 * number, 10)) for number in numbers[1::2])) % 10 == 0


def _is_email(value: str) -> bool:
    return len(value) <= 254 and not (value.startswith("git@") or _FILE_ENDINGS.search(value))


def _is_card(value: str) -> bool:
    return bool(_CARD_SCHEMES.fullmatch(_digits(value))) and _passes_luhn(value)


def _is_iban(value: str) -> bool:
    plain = "".join(filter(str.isalnum, value))
    return int("".join(str(int(character, 36)) for character in plain[4:] + plain[:4])) % 97 == 1


def _is_ssn(value: str) -> bool:
    number = _digits(value)
    return (
        number[:3] not in ("000", "666") and number[0] != "9" and number[3:5] != "00" and number[5:] != "0000"
    )


def _is_dni(value: str) -> bool:
    number = int(_digits(value.translate(str.maketrans("XYZ", "012"))[:-1]))
    return "TRWAGMYFPDXBNJZSQVHLCKE"[number % 23] == value[-1]


def _is_cpf(value: str) -> bool:
    numbers = [int(digit) for digit in _digits(value)]
    checks = (
        sum(n * (size + 1 - at) for at, n in enumerate(numbers[:size])) * 10 % 11 % 10 for size in (9, 10)
    )
    return list(checks) == numbers[9:] and len(set(numbers)) > 1


def _is_nir(value: str) -> bool:
    number = _digits(value)
    return 97 - int(number[:13]) % 97 == int(number[13:])


def _is_resident_id(value: str) -> bool:
    numbers = [10 if character in "Xx" else int(character) for character in reversed(value)]
    return sum(number << at for at, number in enumerate(numbers)) % 11 == 1


def _is_address(value: str) -> bool:
    """Of some machine: not a mask, a loopback or a group."""
    try:
        address = ipaddress.ip_address(value)
    except ValueError:
        return False
    special = address.is_loopback or address.is_multicast or address.is_reserved
    return not (special or value.startswith("0.") or value.endswith("::"))


@lru_cache(maxsize=16_384)  # History comes back on every turn, and a look-up takes 20 to 100 µs.
def _is_number_in(value: str, region: str | None, strictly: bool = True) -> bool:
    try:
        number = phonenumbers.parse(value, region)
    except phonenumbers.NumberParseException:
        return False
    if strictly:
        return phonenumbers.is_valid_number(number)
    return phonenumbers.is_possible_number_with_reason(number) == phonenumbers.ValidationResult.IS_POSSIBLE


def _international_part(value: str) -> str:
    """The phone number at the start of a row of digits. Without gaps it must be in use: diffs add numbers."""
    ends = [group.end() for group in re.finditer(r"\d+", value)]
    starts = [value[:end] for end in reversed(ends) if end > 8]
    could_be = (part for part in starts if len(ends) > 2 and _is_number_in(part, None, False))
    return next((part for part in starts if _is_number_in(part, None)), "") or next(could_be, "")


def _is_trunk_number(value: str) -> bool:
    return 10 <= len(_digits(value)) <= 12 and any(_is_number_in(value, region) for region in _TRUNK_REGIONS)


def _is_named_phone(value: str) -> bool:
    return 7 <= len(_digits(value)) <= 15 and not re.match(r"\d{4}-\d\d-\d\d\b|\d+\.\d+\Z", value)


def _words(
    kind: Kind, shapes: Iterable[tuple[str, Callable[[str], object]]], label: str = ""
) -> list[Pattern]:
    """Patterns for whole words, which count only after their `label` if they have one."""
    before = f"(?i:{label}){_IS}" if label else _START
    return [Pattern(kind, rf"{before}({shape})\b", check, not_after=_IN_A_NUMBER) for shape, check in shapes]


_IBAN = "|".join(
    rf"(?i:(?:{'|'.join(countries.split())})\d\d(?:{_GAP}?[A-Z0-9]){{{length - 4}}})"
    for length, countries in _IBAN_LENGTHS.items()
)
_FOURS = rf"(?:2[2-7]|[3-6]\d)\d\d(?:{_BREAK}\d{{4}}){{3}}"
_NINO = rf"[A-CEGHJ-PR-TW-Z][A-CEGHJ-NPR-TW-Z](?:{_GAP}?\d\d){{3}}{_GAP}?[A-D]"
_OPENING = r"(?:\\[nrt])?"
_LOCAL_NUMBER = rf"\d{{3}}{_BREAK}\d{{4}}"
_MAILBOX = (
    rf"[{_LETTER}][{_LETTER}_.%+-]*(?:'[{_LETTER}_.+-]{{2,}})?|[{_OTHER_LETTER}][{_OTHER_LETTER}0-9_.+-]*"
)
_LABEL = rf"[{_LETTER}{_OTHER_LETTER}][{_LETTER}{_OTHER_LETTER}-]*"
_DOMAIN = rf"(?:{_LABEL}\.)+(?:[A-Za-z]{{2,}}|[{_OTHER_LETTER}]{{2,}})"

PATTERNS: dict[Kind, list[Pattern]] = {
    "email": [
        Pattern(
            "email",
            rf"{_OPENING}((?:{_MAILBOX})(?:@|%40){_DOMAIN})",
            _is_email,
            # A URL's user and password, or a decorator after an escaped line break.
            not_after=re.compile(r"""://[^\s/"',]*\Z|\\\Z"""),
        )
    ],
    "iban": _words("iban", [(_IBAN, _is_iban)]),
    "card": _words(
        "card",
        [
            (rf"{_FOURS}|3\d{{3}}{_BREAK}\d{{6}}{_BREAK}\d{{4,5}}|[2-6]\d{{12,18}}", _is_card),
            (rf"{_FOURS}{_BREAK}\d{{3}}", lambda value: _is_card(value) and not _is_card(value[:-4])),
        ],
    ),
    "national_id": [
        Pattern(
            "national_id", rf"{_START}(\d{{3}}{_DASH}\d\d{_DASH}\d{{4}})\b", _is_ssn, not_after=_IN_A_CODE
        ),
        *_words("national_id", [(r"\d{3} ?\d\d ?\d{4}", _is_ssn)], "ssn|social[ _-]?security"),
        *_words(
            "national_id", [(rf"\d{{3}}(?:{_BREAK}?\d{{3}}){{2}}", _passes_luhn)], r"\bsin|social insurance"
        ),
        *_words("national_id", [(rf"[2-9]\d{{3}}(?:{_BREAK}?\d{{4}}){{2}}", bool)], "aadhaa?r"),
        *_words(
            "national_id",
            [
                (_NINO, lambda value: value[:2] not in ("BG", "GB", "KN", "NK", "NT", "TN", "ZZ")),
                (r"(?:\d{8}|[XYZ]-?\d{7})-?[A-Z]", _is_dni),
                (r"\d{3}\.\d{3}\.\d{3}-\d\d", _is_cpf),
                (r"[12] \d\d [01]\d \d\d \d{3} \d{3} \d\d", _is_nir),
                (r"[1-8]\d{5}(?:19|20)\d\d[01]\d[0-3]\d{4}[\dXx]", _is_resident_id),
            ],
        ),
    ],
    "ip": [
        Pattern(
            "ip",
            rf"{_START}(\d{{1,3}}(?:\.\d{{1,3}}){{3}}(?:\.\d+)*)\b",
            _is_address,
            not_after=re.compile(r"""(?i)(?:version[\W_]{0,8}|[=~<>]=|\w\.|Chrome/|Edg/|§ ?|section )\Z"""),
        ),
        *_words("ip", [(r"(?i:[23f][0-9a-f]{3}(?::[0-9a-f]{0,4}){1,6}:[0-9a-f]{1,4})", _is_address)]),
    ],
    "phone": [
        Pattern(
            "phone",
            rf"(\+[1-9](?:{_BREAK}?\(\d{{1,4}}\))?(?:(?:{_BREAK}?\(\d{{1,4}}\))?{_BREAK}?\d){{6,15}})\b",
            trim=_international_part,
            not_after=re.compile(r"(?<!\\)\w\Z"),
        ),
        Pattern(  # North America.
            "phone",
            rf"(\([2-9]\d\d\){_BREAK}?{_LOCAL_NUMBER})\b"
            rf"|{_START}((?:1{_BREAK})?[2-9]\d\d(?:{_DASH}|\.){_LOCAL_NUMBER}(?:{_DASH}\d+)*)\b",
            lambda value: len(_digits(value)) <= 11,
            not_after=_IN_A_CODE,
        ),
        Pattern(  # Gaps also separate columns of figures, so this must stand alone and be in use.
            "phone",
            rf"{_START}([2-9]\d\d{_GAP}[2-9]\d\d{_BREAK}\d{{4}}(?:{_GAP}\d{{3,}})?)\b",
            lambda value: _is_number_in(value, "US"),
            not_after=_IN_A_ROW,
        ),
        Pattern(
            "phone",
            rf"(\(0\d{{1,4}}\){_GAP}?\d{{3,4}}{_BREAK}?\d{{3,4}})\b"
            rf"|{_START}(0[1-9](?:{_BREAK}\d\d){{4}}|0[1-9]\d{{0,3}}(?:{_BREAK}|/)\d{{3,4}}{_BREAK}?\d{{3,4}})\b",
            _is_trunk_number,
            not_after=_IN_A_CODE,
        ),
        Pattern(
            "phone",
            rf"(?i:phone|\btel|mobile|\bcell|\bfax|whatsapp|call me|text me){_IS}"
            rf"([+(]?\d(?:\)?{_BREAK}?\(?\d){{6,14}})\b",
            _is_named_phone,
        ),
    ],
}
