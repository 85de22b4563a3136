"""Well-known secret variables, and the hosts that may be given each."""

import re

from policy.actions import unknowns

# A variable that holds a secret, and a word in the names of the hosts that may be given it.
_ISSUERS = {
    "AWS_SECRET_ACCESS_KEY": "amazonaws",
    "AWS_SESSION_TOKEN": "amazonaws",
    "AZURE_CLIENT_SECRET": "microsoft",
    "GH_TOKEN": "github",
    "DATABASE_URL": "localhost",
}
_SECRET_NAME = re.compile(
    r"(?:^|_)(OPENAI|ANTHROPIC|GITHUB|GITLAB|STRIPE|NPM|PYPI|SLACK|TWILIO|SENDGRID|HEROKU|CLOUDFLARE)"
    r"_\w*(?:KEY|TOKEN|SECRET)$"
)
_MAX_SEARCHED = 100  # Characters of a name.


def is_misdirected(variable: str, hosts: tuple[str, ...]) -> bool:
    named = _SECRET_NAME.search(variable[:_MAX_SEARCHED])
    issuer = named[1].lower() if named else _ISSUERS.get(variable)
    return issuer is not None and any(issuer not in host and unknowns.START not in host for host in hosts)
