"""Finds keys, tokens and passwords in text. Used by `masking` and the `secrets` processor."""

import re
from collections.abc import Callable
from functools import lru_cache

from proxy.detection.scanner import Pattern, Scanner, Span, replace

_REFERENCE = re.compile(
    r"^(\$[A-Za-z_]+$|\$[A-Z_][A-Z0-9_]*$|\$\d$|\$env:|%[(sv]|%\w+%$|\{\w*\}|[<\[].*[>\]]$|#\{|\*+$)"
    r"|\$[{(]|\{\{|\{[a-z_.]+\}|\[masked|\.\.\.$"
)
_STAND_IN = re.compile(
    r"(?i)^(my|the|some|a)?[-_ ]?(db[-_]?)?(pass(word|wd)?|pwd|secret|token|(api[-_]?)?key)$"
    r"|^(none|null|nil|true|false|undefined|required|optional|options?|string|str|boolean|redacted)\??$"
    r"|^(your|insert|enter|replace)[-_ ]|[-_ ]here$|placeholder|change[-_]?me|x{6}"
)
_PLACE = re.compile(r"https?://|[~.]*/[\w.-]+/[\w./-]*$|\./|[A-Z]+(_[A-Z]+)+$|[A-Za-z_]+(\.[A-Za-z_]+)+$")
_RUNS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_PRONOUNCEABLE = re.compile(
    r"(?i)(?=.{3,19}$)[^aeiouy\d]{0,3}([aeiouy]{1,2}[^aeiouy\d]{1,4})*[aeiouy]{1,2}[^aeiouy]{0,3}"
)


def is_literal(value: str) -> bool:
    """Not a variable, a template or a stand-in from a manual."""
    return not (_REFERENCE.search(value) or _STAND_IN.search(value))


def _is_varied(value: str) -> bool:
    """Not a row of x's after a vendor's prefix."""
    return len(set(value[-24:])) > 4


def is_password(value: str) -> bool:
    """A password can be any word, so only references such as `os.environ` or `./db` are excluded."""
    is_place = _PLACE.match(value) and not _looks_drawn(value)
    return len(value) >= 4 and is_literal(value) and not is_place


def is_random(value: str) -> bool:
    return _is_varied(value) and _looks_drawn(value) and is_literal(value) and "://" not in value


def _looks_drawn(value: str) -> bool:
    """Names are mostly words that can be pronounced, and random text is not."""
    runs = _RUNS.findall(value[:200])
    in_words = sum(map(len, filter(_PRONOUNCEABLE.fullmatch, runs)))
    return in_words < 0.6 * sum(map(len, runs)) and not value.endswith(("Key", "Token", "Secret"))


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
    "azure-secret": r"\w*\dQ~[\w~.-]{31,}",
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
    "terraform-token": r"\w+\.atlasv1\.[\w=-]{40,}",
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
    "discord-token": r"[MNO][TDjz][A-Za-z0-9]{22,24}\.[\w-]{6}\.[\w-]{27,}",
    "encoded-private-key": r"LS0tLS1CRUdJTiB(?:QUklWQVRF|SU0EgUFJJ|FQyBQUklW|PUEVOU1NI)[A-Za-z0-9+/]{40,}=*",
    "jwt": r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}(?:\.[\w-]*)?",
}

_START = r"(?:\b|\\[nrt]|%[0-9A-F]{2})"  # A word also starts after an escape, as in JSON inside a string.
_QUOTE = r"""(?:\\?["'`])"""
_IS = rf"(?:{_QUOTE}\]?)?[ \t]*(?::=|=>|[:=])[ \t]*"
_BARE = r"""[^\s"'`\\,;&|<>(){}\[\]]"""  # No shell operators, so that a mask does not hide a command.
_END = r"""(?:[\s"'`\\,;&|<)}]|$)"""
_QUOTED = rf"""{_QUOTE}([^\s"'`\\,:+)][^\s"'`\\]*){_QUOTE}"""
_WORD = rf"""(?:"([^"`\\\n]+)"|'([^'\n]+)'|{_QUOTE}?({_BARE}+){_END})"""  # One word of a shell.
_OPTIONS = r"(?:[^\n|;&]* )?"
_PASSWORD = r"(?i:pass(?:word|wd|phrase)|[_.-]pass|_pwd)"
_KEYS = r"(?:API|ACCESS|SECRET|PRIVATE|SIGNING|ENCRYPTION|MASTER|ACCOUNT|LICENSE|SUBSCRIPTION|APP)[_-]?KEY"
_KEY = rf"(?i:secret|token|credentials?|_auth|{_KEYS}(?:_base)?|client-key-data)"
_VARIABLE = rf"(?:PASS(?:WORD|WD|PHRASE)|_PASS|_PWD|SECRET|TOKEN|{_KEYS})"

# A key's lines may be numbered, quoted, escaped or part of a diff, and the text may end before the key does.
_PEM = "[A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----"
_PEM_BREAK = r"""(?:[\s"',#>+-]|\\+[nrt]|\d+[\t?:|]|\d+\\t)+"""
_PEM_LINE = r"(?:[A-Za-z0-9+/=]{16,}|(?:Proc-Type|DEK-Info|Version): [\w ,.-]*)"
_PEM_END = rf"(?:(?:{_PEM_BREAK}[A-Za-z0-9+/=]+){{0,2}}(?:{_PEM_BREAK})?-----END {_PEM})?"

_CONTEXTS: dict[tuple[str, Callable[[str], bool]], tuple[str, ...]] = {
    ("webhook", _is_varied): (
        r"hooks\.slack\.com/(?:services|workflows|triggers)/([\w/-]{24,})",
        r"discord(?:app)?\.com/api/webhooks/([\w/-]{24,})",
    ),
    ("url-password", is_literal): (r"""://[^\s:/@"'<>]*:([^\s/"'`<>;|]+)@[\w\[]""",),
    ("url-signature", is_random): (r"[?&](?i:key|sig|(?:x-amz-|x-goog-)?signature)=([\w%+/=-]{20,})",),
    ("authorization", is_password): (
        rf"(?i:authorization){_IS}{_QUOTE}?(?i:bearer|basic|token|bot|apikey) +([\w.~+/=-]{{6,}})",
    ),
    ("authorization", is_random): (
        r"\bBearer +([\w.~+/=-]{16,})",
        rf"""(?i:authorization|"auth){_IS}{_QUOTE}?([\w.+/-]{{16,}}=*){_END}""",
    ),
    ("cookie", bool): (rf"\b(?i:cookie){_IS}{_QUOTE}?([\w.-]+=[\w%.+/=-]{{12,}}(?:; [\w.-]+={_BARE}*)*)",),
    ("password", is_password): (
        rf"{_PASSWORD}{_IS}{_QUOTED}",
        rf"{_PASSWORD}{_IS}({_BARE}*[\d!@#%^]{_BARE}*){_END}",  # Without quotes, a plain word is code.
        rf"--pass(?:word|phrase)[= ]{_WORD}",
        rf";(?i:password|pwd)=({_BARE}+)",
        r"(?:IDENTIFIED BY|identified by|(?i:(?:with|encrypted|login) password)) '([^'\s]{5,})'",
        rf"\bmachine \S+\s+login \S+\s+password ({_BARE}+)",
        r"<(?i:password|passphrase)>([^<\s]+)</",
    ),
    ("secret", is_password): (
        rf"{_VARIABLE}={_WORD}",
        rf"{_VARIABLE}{_IS}{_QUOTE}({_BARE}{{16,}}){_QUOTE}",
        rf"(?:PASSWORD|_PASS|SECRET): ({_BARE}+)(?:[\r\n\\]|$)",
        rf"name: \w*{_VARIABLE}(?:\s|\\n)+value: {_QUOTE}?({_BARE}+)",
    ),
    ("secret", is_random): (
        rf"{_KEY}{_IS}{_QUOTE}?({_BARE}{{8,}}){_END}",
        rf"[^C]_KEY{_IS}{_QUOTE}?({_BARE}{{20,}}){_END}",  # Not PUBLIC_KEY.
        rf"(?:--(?:[a-z]+-)?(?:token|secret|api-key)|aws_secret_access_key) +{_QUOTE}?({_BARE}{{12,}})",
    ),
}

# For text that is still arriving. In a call, which is whole, `masking` parses the commands instead.
_COMMANDS = (
    rf"\b(?:sshpass +-p *|(?:mysql|mariadb)\w* {_OPTIONS}-p|redis-cli {_OPTIONS}-a +){_WORD}",
    rf"\b(?:docker|podman) login {_OPTIONS}-p +{_WORD}",
    rf"\bcurl {_OPTIONS}(?:-u|--user) *{_QUOTE}?[\w.@-]+:({_BARE}+)",
)

PATTERNS = (
    Pattern("private-key", f"-----BEGIN {_PEM}(?:{_PEM_BREAK}{_PEM_LINE})+{_PEM_END}", bool),
    *(Pattern(kind, f"{_START}({regex})", _is_varied) for kind, regex in _VENDORS.items()),
    *(Pattern(kind, regex, check) for (kind, check), regexes in _CONTEXTS.items() for regex in regexes),
)
ISSUED_KINDS = frozenset({"private-key", *_VENDORS})  # Known by their own shape, wherever they stand.
SCANNER = Scanner(
    (*PATTERNS, *(Pattern("password", regex, is_password) for regex in _COMMANDS)), latin_only=True
)
find = SCANNER.find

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


def marker(span: Span) -> str:
    return f"[masked:{span.kind}]"


def mask(text: str) -> str:
    """`text` with a marker such as `[masked:github-token]` in place of each secret."""
    return replace(text, find(text), marker)
