"""Checks what is on this machine: the config, the store and the policy."""

import os
from collections.abc import Iterator
from pathlib import Path

from policy import ConfigError
from policy.authoring.lint import warnings
from policy.types import Mode
from proxy.active_policy.manager import PolicyManager
from proxy.common.errors import StartupError
from proxy.doctor.findings import Finding, Topic
from proxy.settings import Settings
from proxy.settings.paths import state_dir
from proxy.store import Store, StoreUnavailable
from proxy.store.signing import read_private_key
from proxy.tenancy.provider_keys import ProviderKeys
from proxy.transport.tls import server_context

CONFIG, STORE, POLICY = Topic("config"), Topic("store"), Topic("policy")


def check_config(settings: Settings) -> Iterator[Finding]:
    yield CONFIG.ok(f"{settings.config} is valid" if settings.config else "no file, so the defaults apply")
    if settings.mode is Mode.OBSERVE and not settings.fleet.enrolled:
        yield CONFIG.warning("the mode is observe, so no call is stopped", "When ready, use --mode enforce.")
    if settings.workspace and not Path(settings.workspace).expanduser().is_dir():
        yield CONFIG.warning(f"the workspace {settings.workspace} is no folder here", "Correct --workspace.")
    for prepare, fix in (
        (ProviderKeys, "Put the key there, or correct provider_keys in the config."),
        (server_context, "Correct tls.certificate and tls.key."),
    ):
        try:
            prepare(settings)
        except StartupError as error:
            yield CONFIG.failed(error, fix)
    for key_file in filter(None, (settings.log.signing_key, settings.fleet.signing_key)):
        try:
            read_private_key(Path(key_file))
        except StoreUnavailable as error:
            yield CONFIG.failed(error, "Name a file that `callgate policy keygen FILE` wrote.")


async def check_store(settings: Settings) -> tuple[Store | None, Finding]:
    """Makes no store where there is none yet."""
    name = (settings.store or str(state_dir() / "callgate.db")).strip()
    is_file = name.startswith("sqlite://") or not any(sign in name for sign in ("://", "=", "@"))
    if is_file and not os.path.exists(path := Path(name.removeprefix("sqlite://")).expanduser().absolute()):
        folder = next(parent for parent in path.parents if os.path.exists(parent))
        if folder.is_dir() and os.access(folder, os.W_OK | os.X_OK):
            return None, STORE.ok(f"{path} will be made at the first start")
        fix = "Set CALLGATE_STATE_DIR, or --store, to a place that this user can write to."
        return None, STORE.failed(f"{path} cannot be made, as {folder} is no folder to write in", fix)
    store = None
    try:
        store = await Store.connect(settings.store)
        await store.db.execute("UPDATE log_head SET seq = seq")  # It may be readable and not writable.
        return store, STORE.ok(
            f"{store.db.name} can be written; its log ends at {await store.search.last_seq()}"
        )
    except StoreUnavailable as error:
        if store:
            await store.close()
        fix = (
            "Check the file's owner and the disk's free space. If it is damaged, move it away to start anew."
            if is_file
            else "Check --store, that the server runs, and that the user may create and write tables."
        )
        return None, STORE.failed(error, fix)


async def check_policy(settings: Settings, store: Store, *, store_failed: bool) -> list[Finding]:
    """This machine's own policy. `enrolment` checks the organisation's."""
    policies = PolicyManager(settings, store)
    home = policies.home
    if home.kind == "store" and store_failed:
        return [POLICY.skipped("it is kept in the store")]
    try:
        await policies.load(viewing=True)
    except StoreUnavailable as error:
        return [POLICY.failed(error, "Mend the store first.")]
    if policies.faults:
        return [POLICY.failed(fault, _fix_for(fault)) for fault in policies.faults]
    policy = policies.own
    source = {"file": "only by hand", "shared": "by hand or in the console", "store": "in the console"}[
        home.kind
    ]
    findings = [
        POLICY.ok(f"{policy.layers[0].document.name} is valid ({policy.revision}), and is edited {source}")
    ]
    findings += [
        POLICY.ok(f"{path} is valid, for the team {name}") for name, path in policies.team_files.items()
    ]
    layers = [policy.layers[0], *(policies.of_team(name).layers[-1] for name in policies.team_files)]
    fix = "Correct or remove that entry."
    return findings + [POLICY.warning(warning, fix) for layer in layers for warning in warnings(layer)]


def _fix_for(fault: ConfigError) -> str:
    if fault.file.startswith("revision"):
        return "Correct it on the console's policy page, or roll back."
    if not os.path.exists(fault.file):
        return "Correct the file's name, or write a policy there with `callgate init FILE`."
    where = f"line {fault.line} of the file" if fault.line else "the file"
    return f"Correct {where}. `callgate policy validate FILE` checks it again."
