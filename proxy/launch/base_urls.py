"""The base-URL variables that `run` sets, for clients that would not use the proxy variables.

Go skips any proxy for loopback, and aiohttp and Java skip it always.
"""

from proxy.launch.discovery import dotenv_files
from proxy.launch.plan import Plan, read_dotenv

# Each row is one API's variables, the usual one first, and what its clients expect after the origin.
BASE_URLS = (
    (("OPENAI_BASE_URL", "OPENAI_API_BASE"), "/v1"),
    (("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL", "ANTHROPIC_API_BASE"), ""),
)
_AZURE = "AZURE_OPENAI_ENDPOINT"
_JVM = {"java", "jbang", "kotlin", "scala", "sbt", "clojure", "groovy", "mvn", "mvnw", "gradle", "gradlew"}


def prepare(plan: Plan) -> None:
    """A variable that the user has not set stays unset, since it would outrank the agent's own address."""
    for names, suffix in BASE_URLS:
        given = {name: url for name in names if (url := plan.environ.get(name, "").strip())}
        if plan.settings.upstream or (plan.agent in _JVM and not given and not _is_in_dotenv(plan, names)):
            given.setdefault(names[0], "")
        for name, url in given.items():
            plan.variables[name] = plan.route_main(url, name, suffix)
    if url := plan.environ.get(_AZURE, "").strip():
        plan.variables[_AZURE] = plan.route(url, _AZURE, "")
    if plan.agent in _JVM:
        plan.warnings.append(
            (
                "Java does not use the proxy variables, so an address in its code or settings is not guarded",
                "Make it take its base URL from OPENAI_BASE_URL or ANTHROPIC_BASE_URL.",
            )
        )


def _is_in_dotenv(plan: Plan, names: tuple[str, ...]) -> bool:
    return any(read_dotenv(path).keys() & names for path in dotenv_files(plan))
