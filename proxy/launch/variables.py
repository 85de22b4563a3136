"""The environment variables from which SDKs and frameworks take their base URL."""

import re
from pathlib import Path

from proxy.common.errors import StartupError
from proxy.launch.plan import Plan

# Each row is one API's variables, the usual one first, and what its clients expect after the origin.
BASE_URLS = (
    (("OPENAI_BASE_URL", "OPENAI_API_BASE"), "/v1"),
    (("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL", "ANTHROPIC_API_BASE"), ""),
)
_AZURE = "AZURE_OPENAI_ENDPOINT"


def prepare(plan: Plan) -> None:
    for names, suffix in BASE_URLS:
        given = {name: url for name in names if (url := plan.environ.get(name, "").strip())}
        # The usual variable outranks the others in some clients, so it must not lead somewhere new.
        for name, url in ({names[0]: next(iter(given.values()), "")} | given).items():
            plan.variables[name] = plan.route_main(url, name, suffix)
    if url := plan.environ.get(_AZURE, "").strip():
        plan.variables[_AZURE] = plan.route(url, _AZURE, "")


def check_dotenv(plan: Plan) -> None:
    """Our variables would hide those in `.env`, and send its key to the vendor.

    Nor can the file simply be obeyed: an agent that never loads it would send the user's key to its URL.
    """
    path = Path(".env")
    if plan.upstream or not path.is_file():
        return
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return  # The agent cannot read it either.
    for names, _ in BASE_URLS:
        named = re.search(
            rf"""^[ \t]*(?:export[ \t]+)?({"|".join(names)})[ \t]*=[ \t"']*http""", text, re.MULTILINE
        )
        if named and not any(plan.environ.get(name) for name in names):
            raise StartupError(
                f".env sets {named[1]}, and the agent may or may not load it. "
                f"Say which provider it uses, with --upstream or by exporting {named[1]}"
            )
