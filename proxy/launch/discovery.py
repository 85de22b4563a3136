"""Finds the base URLs that an agent may use, so that their hosts are decrypted too.

Nothing is sent to them on that account. A URL that the agent never uses does no harm, but another service's
would lose its WebSockets, so each must show that it is a model's.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from proxy.common.addresses import is_web_address
from proxy.launch.plan import Plan, address_of, read_dotenv, read_text
from proxy.settings.host_patterns import check_model_host

_ADDRESS_NAME = re.compile(r"(URLS?|URI|BASE|ENDPOINT|HOST|BASE_?PATH)(_|$)")
_MODEL_NAME = re.compile(
    r"OPEN_?AI|ANTHROPIC|CLAUDE|GEMINI|GENAI|VERTEX|BEDROCK|OLLAMA|LLAMA|LLM|LM_?STUDIO|OPENROUTER|MISTRAL|GROQ"
    r"|DEEPSEEK|DASHSCOPE|QWEN|COHERE|INFERENCE|COPILOT_PROVIDER|CODEX_OSS|(^|_)(AI|XAI|MODEL|GPT)(_|$)"
)
_MODEL_PATH = re.compile(r"/(openai|anthropic|chat/completions|v1/messages|v1/responses)(/|$)")
_SDK_STYLE = re.compile(r"(\w*?)(API_BASE_URL|BASE_URL|API_BASE)")
_OPTION = re.compile(r"(base[-_]?(url|path)|api[-_]?(base|url|host)|endpoint)$", re.IGNORECASE)
# For JSON with or without comments, TOML and YAML alike. A bare `url` is mostly an MCP server's.
_SETTING = re.compile(
    r"""(?:base[-_]?(?:url|path)|api[-_]?(?:base|url)|endpoint|(?:openai|anthropic|ollama)_host|"api)"""
    r"""["']?\s*[:=]\s*["']?(https?://[^\s"',]+)""",
    re.IGNORECASE,
)

# Each agent's folder: the variable that moves it, its place in the home folder, and its settings files.
_USER_FILES = (
    ("CLAUDE_CONFIG_DIR", ".claude", "settings.json"),
    ("CODEX_HOME", ".codex", "*config.toml"),
    ("XDG_CONFIG_HOME", ".config", "opencode/*.json* kilo/*.json* crush/crush.json goose/config.yaml"),
    ("XDG_CONFIG_HOME", ".config", "goose/custom_providers/*.json io.datasette.llm/extra-openai-models.yaml"),
    ("CLINE_DIR", ".cline", "data/globalState.json data/settings/providers.json"),
    ("QWEN_HOME", ".qwen", "settings.json"),
    ("HOME", "", ".gemini/settings.json .aider.conf.yml .aider.model.settings.yml .continue/config.yaml"),
    ("HOME", "", ".openhands/*settings.json .factory/settings.json .pi/agent/models.json"),
)
_PROJECT_FILES = (
    *(".claude/settings.json", ".claude/settings.local.json", ".qwen/settings.json", ".gemini/settings.json"),
    *("opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc"),
    *("kilo.json", "kilo.jsonc", "crush.json", ".crush.json", ".aider.conf.yml", ".aider.model.settings.yml"),
    "OAI_CONFIG_LIST",
)
_FILE_VARIABLES = ("OPENCODE_CONFIG", "KILO_CONFIG")
_TEXT_VARIABLES = ("OPENCODE_CONFIG_CONTENT", "KILO_CONFIG_CONTENT", "OAI_CONFIG_LIST")
_FILE_OPTIONS = ("--config", "--settings", "--model-settings-file")
_DOTENV_FILES = (".env", ".env.local", ".qwen/.env", ".gemini/.env")


def find_base_urls(plan: Plan) -> None:
    """Every agent's files are read, since a script may start any of them."""
    for name, url in in_variables(plan.environ):
        add(plan, url, name)
    for url in _in_command([*plan.program, *plan.arguments]):
        add(plan, url, "the command line")
    for path in dotenv_files(plan):
        for name, url in in_variables(read_dotenv(path)):
            add(plan, url, f"{name} in {path}")
    for source, text in _settings(plan):
        for url in _SETTING.findall(text.replace("\\/", "/")):
            add(plan, url, source)
        # Such as opencode's `"baseURL": "{env:GATEWAY}"`.
        for name in re.findall(r"""(?i)base_?url["']?\s*[:=]\s*["']?(?:\{env:|\$\{?)(\w+)""", text):
            add(plan, plan.environ.get(name, ""), name)


def add(plan: Plan, url: str, source: str) -> None:
    """Passes over what is no address, such as a template."""
    with suppress(ValueError):
        if is_web_address(url := url.strip()) and not {"*", "?"} & set(check_model_host(address_of(url))):
            plan.base_urls.setdefault(url, source)


def in_variables(variables: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    names = {name.upper() for name in variables}
    for name, value in variables.items():
        upper = name.upper()
        if not _ADDRESS_NAME.search(upper):
            continue
        family = _SDK_STYLE.fullmatch(upper)
        has_model = family and family[1] and {f"{family[1]}API_KEY", f"{family[1]}MODEL"} & names
        is_versioned = family and value.rstrip("/").endswith("/v1") and value.startswith("https")
        if _MODEL_NAME.search(upper) or _MODEL_PATH.search(value) or has_model or is_versioned:
            yield name, value


def dotenv_files(plan: Plan) -> list[Path]:
    """Loaders look in the folders above, too."""
    folders = (*_project_folders(), plan.folder("HOME", ""))
    paths = [folder / name for folder in folders for name in _DOTENV_FILES]
    paths += [plan.folder("CODEX_HOME", ".codex") / ".env", *map(Path, plan.values("--env-file"))]
    paths.append(plan.folder("XDG_CONFIG_HOME", ".config") / "mini-swe-agent/.env")
    return list(dict.fromkeys(paths))


def _project_folders() -> tuple[Path, ...]:
    return Path.cwd(), *Path.cwd().parents


def _in_command(words: list[str]) -> Iterator[str]:
    for before, word in pairwise(["", *words]):
        if _OPTION.search(before) or (not re.search(r"\s", word) and _MODEL_PATH.search(word)):
            yield word
        # Within one word: `--base-url=URL`, `-c base_url="URL"`, inline JSON, or a shell's script.
        yield from _SETTING.findall(word)
        yield from re.findall(r"""--[\w-]*(?:base-url|api-base) +["']?(https?://[^\s"']+)""", word)


def _settings(plan: Plan) -> Iterator[tuple[str, str]]:
    paths = [
        path
        for variable, default, patterns in _USER_FILES
        for pattern in patterns.split()
        for path in _matching(plan.folder(variable, default), pattern)
    ]
    paths += [folder / name for folder in _project_folders() for name in _PROJECT_FILES]
    paths += map(Path, filter(None, (*map(plan.environ.get, _FILE_VARIABLES), *plan.values(*_FILE_OPTIONS))))
    if plan.agent in ("opencode", "kilo"):  # Their catalogue is too large to read for every command.
        paths.append(plan.folder("XDG_CACHE_HOME", ".cache") / plan.agent / "models.json")
    for path in dict.fromkeys(paths):
        if text := read_text(path):
            yield str(path), text
    for name in _TEXT_VARIABLES:
        yield name, plan.environ.get(name, "")


def _matching(folder: Path, pattern: str) -> list[Path]:
    try:
        return sorted(folder.glob(pattern)) if "*" in pattern else [folder / pattern]
    except OSError:
        return []
