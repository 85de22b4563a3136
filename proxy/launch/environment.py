"""The variables that send an agent and its tools through the proxy, and make them trust its CA."""

import json
import os
import re
import ssl
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import certifi

from proxy.launch.plan import Plan, address_of, read_text
from proxy.settings.fleet import AGENT_KEY

_PROXY = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
# Some clients prefer these to the usual ones, so they are replaced where the user has them.
_OTHER_PROXY = re.compile(
    r"all_proxy|grpc_proxy|npm_config_(https_)?proxy|yarn_https?_proxy|global_agent_https?_proxy",
    re.IGNORECASE,
)
# No host is exempt, or a local model server would be hidden. The proxy applies the user's own list.
_NO_PROXY, _NO_HOST = ("NO_PROXY", "no_proxy"), "callgate.invalid"
_OTHER_NO_PROXY = re.compile(r"no_grpc_proxy|npm_config_no_?proxy|global_agent_no_proxy", re.IGNORECASE)

# Each replaces its clients' roots, so it names a whole bundle.
_BUNDLES = (
    "SSL_CERT_FILE",  # OpenSSL, and so Python and Ruby; httpx, Go, and Rust's native roots.
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "AWS_CA_BUNDLE",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
)
_ADDITIONS = ("NODE_EXTRA_CA_CERTS", "DENO_CERT")  # Bun reads the first.
# Set only where the user has them: they would outrank the tool's own config file.
_OTHER_BUNDLES = (
    *("CODEX_CA_CERTIFICATE", "GIT_SSL_CAINFO", "PIP_CERT", "CARGO_HTTP_CAINFO", "NIX_SSL_CERT_FILE"),
    *("npm_config_cafile", "NPM_CONFIG_CAFILE", "HTTPLIB2_CA_CERTS", "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE"),
)
CA_VARIABLES = (*_BUNDLES, *_ADDITIONS, *_OTHER_BUNDLES)
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/cert.pem",
)
_CERTIFICATE = re.compile(r"-----BEGIN (?:TRUSTED )?CERTIFICATE-----[^-]+-----END [A-Z ]+-----")
# Otherwise Cline hands its session to a running hub, which has none of these variables.
_NO_DAEMON = {"CLINE_SESSION_BACKEND_MODE": "local"}
_PRELOAD = Path(__file__).with_name("node_preload.cjs")


def for_agent(plan: Plan, origin: str, proxy_url: str, ca_pem: str) -> tuple[list[str], dict[str, str]]:
    """The command and its environment, now that the proxy listens. Writes the files that they name."""
    ours = _proxy_variables(plan, proxy_url) | _ca_variables(plan, ca_pem) | _node_variables(plan, proxy_url)
    ours |= {name: url.replace(plan.origin, origin) for name, url in plan.variables.items()}
    for path, text_from in plan.files.items():
        path.write_text(text_from(ours), encoding="utf-8")
    environ = plan.environ | ours | _NO_DAEMON
    environ.pop(AGENT_KEY, None)  # With it, the agent could speak to the console as its own proxy.
    return [*plan.program, *(word.replace(plan.origin, origin) for word in plan.arguments)], environ


def _proxy_variables(plan: Plan, proxy_url: str) -> dict[str, str]:
    proxies = (*_PROXY, *filter(_OTHER_PROXY.fullmatch, plan.environ))
    exemptions = (*_NO_PROXY, *filter(_OTHER_NO_PROXY.fullmatch, plan.environ))
    return dict.fromkeys(proxies, proxy_url) | dict.fromkeys(exemptions, _NO_HOST)


def _node_variables(plan: Plan, proxy_url: str) -> dict[str, str]:
    options, preload = plan.environ.get("NODE_OPTIONS", ""), json.dumps(str(_PRELOAD), ensure_ascii=False)
    return {
        "NODE_USE_ENV_PROXY": "1",
        "NODE_OPTIONS": options if preload in options else f"--require {preload} {options}".strip(),
        "CALLGATE_RUN_PROXY": proxy_url,
        "CALLGATE_RUN_HOSTS": ",".join(address_of(url) for url in plan.base_urls if url.startswith("http:")),
    }


def _ca_variables(plan: Plan, ca_pem: str) -> dict[str, str]:
    """A bundle that the user chose gains the run's CA and nothing else."""
    read = cache(_certificates_in)

    @cache  # Several variables often name one file.
    def bundle(*locations: str) -> str:
        certificates = dict.fromkeys(found for each in locations for found in read(os.path.realpath(each)))
        path = plan.scratch / f"bundle-{bundle.cache_info().currsize}.pem"
        path.write_text("\n".join((*certificates, ca_pem)), encoding="utf-8")
        return str(path)

    chosen = {name: path for name in CA_VARIABLES if (path := plan.environ.get(name))}
    defaults = ssl.get_default_verify_paths().openssl_cafile, *_SYSTEM_BUNDLES, certifi.where()
    # Clients fall back from one variable to another, so one that was not set must hold them all.
    everything = *defaults, *_windows_roots(plan), *chosen.values(), *_named_in_settings(plan)
    return (
        dict.fromkeys(_BUNDLES, bundle(*map(os.path.expanduser, everything)))
        | dict.fromkeys(_ADDITIONS, bundle())
        | {name: bundle(path) for name, path in chosen.items()}
    )


def _certificates_in(location: str) -> list[str]:
    paths = sorted(Path(location).glob("*")) if os.path.isdir(location) else [Path(location)]
    return [found for path in paths for found in _CERTIFICATE.findall(read_text(path))]


def _windows_roots(plan: Plan) -> list[str]:
    """Windows keeps them in no file."""
    if os.name != "nt":
        return []
    roots = ssl.create_default_context().get_ca_certs(binary_form=True)
    (path := plan.scratch / "windows.pem").write_text("".join(map(ssl.DER_cert_to_PEM_cert, roots)))
    return [str(path)]


def _named_in_settings(plan: Plan) -> Iterator[str]:
    """The CA files of pip's and AWS's config files, which our variables outrank, and callgate's own."""
    home, environ = plan.folder("HOME", ""), plan.environ
    files = (
        *(
            "/etc/pip.conf",
            home / ".pip/pip.conf",
            plan.folder("XDG_CONFIG_HOME", ".config") / "pip/pip.conf",
        ),
        *(
            home / "Library/Application Support/pip/pip.conf",
            Path(environ.get("VIRTUAL_ENV", "/"), "pip.conf"),
        ),
        *(environ.get("PIP_CONFIG_FILE"), environ.get("AWS_CONFIG_FILE") or home / ".aws/config"),
    )
    for path in filter(None, files):
        yield from re.findall(r"(?m)^(?:cert|ca_bundle) *[=:] *(.*\S)", read_text(Path(path)))
    yield from filter(None, (plan.settings.ca_bundle, *environ.get("SSL_CERT_DIR", "").split(os.pathsep)))
