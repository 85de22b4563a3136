"""Finds keys, tokens and passwords in text, in linear time. The log and the `secrets` processor share it.

One pass of an RE2 set tells which patterns occur at all, and only those are run again for their places.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache
from typing import Any, NamedTuple


class Span(NamedTuple):
    start: int
    end: int
    kind: str


class Pattern(NamedTuple):
    kind: str
    regex: str  # The secret is the one group that matched, or else the whole match.
    check: Callable[[str], bool]


_REFERENCE = re.compile(
    r"^(\$[{(]|\$[A-Za-z_]+$|\$[A-Z_][A-Z0-9_]*$|\$\d$|\$env:|%[(sv]|%\w+%$|\{\w*\}|\{\{|[<\[].*[>\]]$|#\{)"
    r"|\$\{|\{\{|\{[a-z_.]+\}|\[masked|\.\.\.$|^\*+$"
)
_STAND_IN = re.compile(
    r"(?i)^(your|my|the|some|a)?[-_ ]?(db[-_]?)?(pass(word|wd)?|pwd|secret|token|(api[-_]?)?key)$"
    r"|^(none|null|nil|true|false|undefined|required|optional|string|redacted)$"
    r"|^(your|insert|enter|replace)[-_ ]|[-_ ]here$|placeholder|change[-_]?me|x{6}"
)
_WORDS = re.compile(r"[-_./:~]*(([A-Z]?[a-z]+|[A-Z]+(?![a-z]))(\d{1,3}(?![A-Za-z\d]))?[-_./:]*+)++")


def _is_literal(value: str) -> bool:
    """Not a variable, a template or a stand-in from a manual."""
    return not (_REFERENCE.search(value) or _STAND_IN.search(value))


def _is_varied(value: str) -> bool:
    """Not a row of x's after a vendor's prefix."""
    return len(set(value[-16:])) > 4


def _is_random(value: str) -> bool:
    """Not a name or a path, such as `settings.API_KEY` or `/run/secrets/db`."""
    if not (_is_literal(value) and _is_varied(value)) or value.startswith(("http://", "https://")):
        return False
    capitals = sum(map(str.isupper, value[:64])) / len(value[:64])
    return not _WORDS.fullmatch(value) or (value.isalpha() and len(value) >= 20 and 0.3 < capitals < 0.8)


def _is_password(value: str) -> bool:
    """People choose words as passwords, so only a dotted name or a path is let off."""
    is_name = ("." in value or "_" in value or "/" in value) and _WORDS.fullmatch(value)
    return _is_literal(value) and not is_name


_VENDORS = {
    "anthropic-key": r"sk-ant-[a-z]+\d\d-[\w-]{20,}",
    "openai-key": r"sk-(?:proj|svcacct|admin|None)-[\w-]{20,}",
    "api-key": r"sk-(?:or-v1-|lf-)[\w-]{30,}|sk-[A-Za-z0-9]{20,}",
    "model-provider-key": r"(?:gsk_|xai-|pplx-|r8_|csk-|fw_|pcsk_\w{5,6}_)[A-Za-z0-9]{24,}|nvapi-[\w-]{40,}",
    "search-key": r"tvly-(?:dev-|prod-)?[A-Za-z0-9]{24,}",
    "langsmith-key": r"lsv2_(?:pt|sk)_\w{32,}",
    "huggingface-token": r"(?:hf|api_org)_[A-Za-z0-9]{30,}",
    "aws-key-id": r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}\b",
    "aws-bedrock-key": r"ABSK[A-Za-z0-9+/]{40,}=*",
    "google-key": r"AIza[\w-]{35,}|GOCSPX-[\w-]{24,}|ya29\.[\w.-]{30,}|1//0[\w-]{40,}",
    "azure-secret": r"[\w~.]{3}\dQ~[\w~.-]{31,}",
    "alibaba-key-id": r"LTAI[A-Za-z0-9]{16,}",
    "github-token": r"gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{40,}",
    "gitlab-token": r"gl(?:pat|ptt|rt|dt|cbt|oas|soat|agent|ft|imt)-[\w-]{20,}(?:\.\w+)*",
    "atlassian-token": r"AT(?:ATT|CTT)3[\w=-]{40,}|ATBB[A-Za-z0-9]{28,}",
    "slack-token": r"(?:xox[abeoprs]|xapp)-\d[A-Za-z0-9-]{18,}",
    "stripe-key": r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}|whsec_[A-Za-z0-9+/]{24,}=*",
    "square-token": r"sq0(?:atp|csp)-[\w-]{22,}",
    "shopify-token": r"shp(?:at|ca|pa|ss)_[a-fA-F0-9]{32,}",
    "twilio-key": r"SK[a-f0-9]{32}\b",
    "mail-key": r"SG\.[\w-]{20,}\.[\w-]{30,}|xkeysib-[\w-]{64,}|[a-f0-9]{32}-us\d\d?\b",
    "telegram-token": r"(?:bot)?\d{8,10}:AA[\w-]{32,}",
    "npm-token": r"npm_[A-Za-z0-9]{36,}",
    "pypi-token": r"pypi-Ag[\w-]{50,}",
    "rubygems-token": r"rubygems_[a-f0-9]{48,}",
    "docker-token": r"dckr_[po]at_[\w-]{24,}",
    "vault-token": r"hv[sbr]\.[\w-]{24,}",
    "terraform-token": r"[A-Za-z0-9]{14}\.atlasv1\.[\w=-]{40,}",
    "doppler-token": r"dp\.(?:pt|st|sa|ct)\.[\w.-]{40,}",
    "1password-token": r"ops_eyJ[\w+/=-]{40,}",
    "age-key": r"AGE-SECRET-KEY-1[A-Z0-9]{50,}",
    "digitalocean-token": r"do[opr]_v1_[a-f0-9]{60,}",
    "hosting-token": r"(?:nfp_|rnd_|sbp_|fo1_|fm2_)[A-Za-z0-9][\w+/=-]{27,}|HRKU-[\w-]{36,}",
    "database-token": r"(?:pscale_(?:tkn|pw|oauth)_|sb_secret_)[\w-]{24,}|dapi[a-f0-9]{32,}",
    "pulumi-token": r"pul-[a-f0-9]{40,}",
    "tailscale-key": r"tskey-[a-z]+-[\w-]{24,}",
    "monitoring-token": r"(?:glc_|glsa_|sntry[su]_)[\w+/=]{32,}|NRAK-[A-Z0-9]{27,}|sq[apu]_[a-f0-9]{40,}",
    "workspace-token": r"(?:lin_api_|ntn_|secret_)[A-Za-z0-9]{40,}|(?:figd_|PMAK-)[\w-]{40,}",
    "airtable-token": r"pat[A-Za-z0-9]{14}\.[a-f0-9]{64,}",
    "callgate-key": r"cg[a-z]?_[A-Za-z0-9][\w-]{31,}",
    "jwt": r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}(?:\.[\w-]*)?",
}

_START = r"(?:\b|\\[nrt]|%[0-9A-F]{2})"  # A word also starts after an escape, as in JSON inside a string.
_QUOTE = r"""\\?["'`]"""
_IS = rf"(?:{_QUOTE}\]?)?[ \t]*(?::=|=>|[:=])[ \t]*"
_BARE = r"""[^\s"'`\\,;&<>(){}\[\]]"""
_END = r"""(?:[\s"'`\\,;&<)}]|$)"""
_PASSWORD = r"(?i:pass(?:word|wd|phrase)|[_.-]pass|_pwd)"
_KEY = (
    r"(?i:secret|token|credentials?|_auth"
    r"|(?:api|access|secret|private|signing|encryption|master|account|license|subscription|app)[_-]?key"
    r"(?:_base)?|client-key-data)"
)
_KEY_BODY = r"(?:(?:\s|\\+[nr])+(?:[A-Za-z0-9+/=]{16,}|(?:Proc-Type|DEK-Info|Version|Comment): [^\n\\]*))+"
_KEY_END = r"(?:(?:\s|\\+[nr]|[A-Za-z0-9+/=])*-----END [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----)?"

PATTERNS = (
    Pattern("private-key", rf"-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----{_KEY_BODY}{_KEY_END}", bool),
    *(Pattern(kind, f"{_START}({regex})", _is_varied) for kind, regex in _VENDORS.items()),
    Pattern(
        "webhook",
        r"(?:hooks\.slack\.com/(?:services|workflows|triggers)|discord(?:app)?\.com/api/webhooks)/([\w/-]{24,})",
        _is_varied,
    ),
    Pattern("url-password", r"""://[^\s:/@"'<>]*:([^\s/"'<>]+)@[\w\[]""", _is_literal),
    Pattern(
        "url-signature", r"[?&](?i:sig|signature|x-amz-signature|x-goog-signature)=([\w%+/=-]{20,})", bool
    ),
    Pattern(
        "authorization",
        rf"(?i:authorization){_IS}(?:{_QUOTE})?(?i:bearer|basic|token|bot|apikey) +([\w.~+/=-]{{6,}})",
        _is_password,
    ),
    Pattern("authorization", r"\bBearer +([\w.~+/=-]{16,})", _is_random),
    Pattern("authorization", rf'"auth\\?"{_IS}{_QUOTE}([A-Za-z0-9+/]{{16,}}=*){_QUOTE}', _is_random),
    Pattern("cookie", rf"\b(?i:cookie){_IS}(?:{_QUOTE})?([\w.-]+=[\w%.+/=-]{{12,}}(?:; ?{_BARE}+)*)", bool),
    Pattern(
        "password", rf"""{_PASSWORD}{_IS}{_QUOTE}([^\s"'`\\,:+)][^\s"'`\\]{{3,}}){_QUOTE}""", _is_password
    ),
    Pattern("password", rf"(?:PASS(?:WORD|WD|PHRASE)|_PASS|_PWD)(?:=|: )({_BARE}{{4,}}){_END}", _is_password),
    Pattern("password", rf"{_PASSWORD}{_IS}({_BARE}*[\d!@#%^]{_BARE}*){_END}", _is_password),
    Pattern(
        "password", rf"(?:--password[= ]|;(?i:password|pwd)=)(?:{_QUOTE})?([^-\s]{_BARE}{{3,}})", _is_password
    ),
    Pattern(
        "password",
        rf"\b(?:sshpass +-p *|(?:mysql|mariadb)\w* (?:[^\n|;&]* )?-p)(?:{_QUOTE})?({_BARE}+)",
        _is_literal,
    ),
    Pattern(
        "password", rf"\bcurl (?:[^\n|;&]* )?(?:-u|--user) *(?:{_QUOTE})?[\w.@-]+:({_BARE}+)", _is_literal
    ),
    Pattern("password", r"(?i:identified by|(?:with|encrypted|login) password) '([^'\s]{4,})'", _is_literal),
    Pattern("secret", rf"{_KEY}{_IS}(?:{_QUOTE})?({_BARE}{{8,}}){_END}", _is_random),
    Pattern("secret", rf"--(?:[a-z]+-)?(?:token|secret|api-key) +(?:{_QUOTE})?({_BARE}{{12,}})", _is_random),
)

_SECRET_NAME = re.compile(
    r"(pass(word|wd|phrase|code)|(^|_)(pass|pin|otp|cvv|cvc)|_pwd|secret|credentials?|authorization|cookie"
    r"|(api|access|secret|private|signing|encryption|master|account)_?key"
    r"|(?<!page_)(?<!next_)(?<!continuation_)(?<!pagination_)(?<!sync_)(?<!idempotency_)token)$"
)


@lru_cache(4096)
def is_secret_name(name: str) -> bool:
    """Whether a field of this name, such as `db_password` or `apiKey`, holds a secret."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[-. ]", "_", name[-64:]).lower()
    return _SECRET_NAME.search(words) is not None


def _options() -> Any:
    import re2

    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.log_errors = False
    return options


@cache
def _all_patterns() -> Any:
    import re2

    patterns = re2.Set.SearchSet(_options())
    for pattern in PATTERNS:
        patterns.Add(pattern.regex.encode())
    patterns.Compile()
    return patterns


@cache
def _compiled(index: int) -> Any:
    import re2

    return re2.compile(PATTERNS[index].regex.encode(), _options())


def _occurrences(index: int, data: bytes, text: str) -> Iterator[Span]:
    kind, _, check = PATTERNS[index]
    for match in _compiled(index).finditer(data):
        start, end = match.span(match.lastindex or 0)
        if check(text[start:end]):
            yield Span(start, end, kind)


def find(text: str) -> list[Span]:
    """The secrets in `text`, in order. Those that overlap are joined."""
    data = text.encode("ascii", "replace")  # One byte for each character, so that places carry over.
    hits = _all_patterns().Match(data)
    if not hits:
        return []
    found = [span for index in sorted(hits) for span in _occurrences(index, data, text)]
    spans: list[Span] = []
    for span in sorted(found, key=lambda span: span.start):
        if spans and span.start < spans[-1].end:
            spans[-1] = spans[-1]._replace(end=max(span.end, spans[-1].end))
        else:
            spans.append(span)
    return spans


def replace(text: str, spans: Iterable[Span], substitute: Callable[[Span], str]) -> str:
    pieces, done = [], 0
    for span in spans:
        pieces += text[done : span.start], substitute(span)
        done = span.end
    return "".join(pieces) + text[done:]


def marker(span: Span) -> str:
    return f"[masked:{span.kind}]"


def mask(text: str) -> str:
    """`text` with a marker such as `[masked:github-token]` in place of each secret."""
    return replace(text, find(text), marker)
