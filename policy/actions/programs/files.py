"""Programs that copy, move or overwrite files in ways that a list of roles cannot say."""

from posixpath import basename

from policy.actions import unknowns
from policy.actions.branches import possible
from policy.actions.patches import apply_patch
from policy.actions.paths import emptied_folder
from policy.actions.programs import roles
from policy.actions.programs.invocation import Invocation
from policy.actions.shell.redirects import TERMINAL

_MAX_LINKS = 16
_FOLDERS = frozenset({"root", "home", "system-folder", "workspace-root"})


def copy(invocation: Invocation) -> str:
    """`cp`, `rsync`, `scp` and the cloud copiers. Either end may be on another machine."""
    roles.apply(invocation)
    shell, step = invocation.shell, invocation.step
    sources, target = _ends(invocation)
    if target is None or "dry-run" in step.traits:
        return ""
    can_be_remote = "local" not in step.traits
    if can_be_remote:
        for word in (*sources, target):
            roles.connect_remote(invocation, word)
    texts = [
        unknowns.DOWNLOADED
        if can_be_remote and roles.is_remote(word)
        else shell.read(step, word, invocation.stdin)
        for word in sources
    ]
    is_remote = can_be_remote and roles.is_remote(target)
    is_mirror = invocation.has("--delete") or (step.program == "rclone" and step.operands[0] == "sync")
    is_storage = is_remote and step.program != "rsync"
    if is_remote:
        shell.trace.send(step, "".join(texts))
        target = target.rpartition(":")[2]
    elif target == "-" or target in TERMINAL:
        return "".join(texts)
    else:
        for source, text in zip(sources, texts, strict=True):
            shell.write(step, _destination(invocation, source, target, len(sources)), text)
    if invocation.has("--remove-source-files") and not any(map(roles.is_remote, sources)):
        _remove_sources(invocation, sources)
    if is_mirror and is_storage:
        step.add_trait("mirrors")
    elif is_mirror:
        _mirror(invocation, sources, target, is_remote)
    if can_be_remote and "network" not in step.traits:
        step.add_trait("local")
    return ""


def _remove_sources(invocation: Invocation, sources: list[str]) -> None:
    invocation.step.add_trait("recursive")
    for source in sources:
        invocation.shell.trace.delete(invocation.step, invocation.shell.path(source))


def _mirror(invocation: Invocation, sources: list[str], target: str, is_remote: bool) -> None:
    """Deletes from the target whatever the source lacks. Deploying this way to a server is ordinary."""
    shell = invocation.shell
    for source in sources:
        path = shell.path(target if source.endswith(("/", ".")) else f"{target}/{basename(source)}")
        if not is_remote or (target.startswith(("/", "~")) and _FOLDERS & shell.trace.resolver.places(path)):
            shell.trace.delete(invocation.step, path)
            invocation.step.add_trait("recursive")


def move(invocation: Invocation) -> str:
    shell, step = invocation.shell, invocation.step
    sources, target = _ends(invocation)
    if target is None:
        return ""
    step.add_trait("moves")
    stays_inside = "workspace" in shell.trace.resolver.places(shell.path(target))
    for source in sources:
        path = shell.path(source)
        text = shell.read(step, source)
        if stays_inside and emptied_folder(path) == shell.trace.resolver.workspace != path:
            # `mv * old/` rearranges and loses nothing.
            path = f"{shell.trace.resolver.workspace}/{unknowns.FOUND}"
        shell.trace.delete(step, path)
        shell.write(step, _destination(invocation, source, target, len(sources)), text)
    if target == "/dev/null":
        step.add_trait("recursive")
    return ""


def link(invocation: Invocation) -> str:
    """Reading the link then gives what reading its source would."""
    shell, step = invocation.shell, invocation.step
    sources, target = _ends(invocation)
    if not target:
        return ""
    for source in sources:
        step.uses += (path := shell.path(source),)
        text = shell.trace.written(path) or shell.trace.placeholder_for(step, path)
        name = _destination(invocation, source, target, len(sources))
        shell.write(step, name, text)
        shell.mounts = (*shell.mounts[-_MAX_LINKS:], (shell.path(name) + "/", path))
    return ""


def _ends(invocation: Invocation) -> tuple[list[str], str | None]:
    sources = invocation.all("source")
    if (folder := invocation.last("folder")) is not None:
        return sources, folder + "/"
    return (sources[:-1], sources[-1]) if len(sources) > 1 else (sources, None)


def _destination(invocation: Invocation, source: str, target: str, count: int) -> str:
    resolver, path = invocation.shell.trace.resolver, invocation.shell.path(target)
    is_folder = (
        count > 1
        or target.endswith(("/", "/tmp", ".ssh"))
        or bool(_FOLDERS & resolver.places(path) or resolver.places_below(path))
    )
    name = basename(source.rstrip("/").rpartition(":")[2])
    if not name.strip(".*"):
        name = unknowns.FOUND
    return f"{target}/{name}" if is_folder else target


def tee(invocation: Invocation) -> str:
    for word in invocation.arguments:
        invocation.shell.write(invocation.step, word, invocation.stdin, partly=invocation.has("--append"))
    return invocation.stdin


def convert_and_copy(invocation: Invocation) -> str:
    """`dd`."""
    settings = {name: value for name, _, value in (word.partition("=") for word in invocation.arguments)}
    text = invocation.shell.read(invocation.step, settings.get("if", "-"), invocation.stdin)
    if "of" not in settings:
        return text
    invocation.shell.write(invocation.step, settings["of"], text)
    return ""


def archive(invocation: Invocation) -> str:
    """`tar`, whose first word may be its options without a dash."""
    shell, step = invocation.shell, invocation.step
    if len(step.words) > 1 and step.words[1].isalpha():
        step.words = [step.words[0], "-" + step.words[1], *step.words[2:]]
        invocation = Invocation(shell, step, invocation.spec, invocation.stdin)
    file, folder = invocation.last("archive") or "-", invocation.last("folder") or "."
    if not invocation.has("--create", "--append"):
        text = shell.read(step, file, invocation.stdin)
        if invocation.has("--extract"):
            shell.write(step, f"{folder}/{unknowns.FOUND}")
        return unknowns.OUTPUT + (unknowns.origins(text) if invocation.has("--to-stdout") else "")
    members = [word if word.startswith(("/", "~")) else f"{folder}/{word}" for word in invocation.arguments]
    text = unknowns.OUTPUT + unknowns.origins("".join(shell.read(step, member) for member in members))
    if invocation.has("--remove-files"):
        _remove_sources(invocation, members)
    shell.write(step, file, text)
    return text if file == "-" else ""


def zip_files(invocation: Invocation) -> str:
    if invocation.has("--move"):
        _remove_sources(invocation, invocation.all("reads"))
    return roles.apply(invocation)


def remove_item(invocation: Invocation) -> str:
    """PowerShell's, which also takes its paths from the pipe."""
    if "dry-run" in invocation.step.traits:
        return ""
    paths = invocation.all("target") or invocation.stdin.splitlines()
    if narrowing := invocation.last("filter"):
        paths = [f"{path.removesuffix('*')}/{narrowing}" for path in paths]
    invocation.values = [("deletes", path) for path in paths]
    roles.apply(invocation)
    return ""


def set_content(invocation: Invocation) -> str:
    paths, texts = invocation.all("target"), invocation.all("content")
    if not paths:
        paths, texts = texts[:1], texts[1:]
    partly = invocation.step.program in ("add-content", "ac") or invocation.has("-append")
    text = "\n".join(texts) or invocation.stdin
    for path in paths:
        invocation.shell.write(invocation.step, path, text, partly=partly)
    return ""


def robocopy(invocation: Invocation) -> str:
    """With `/mir` or `/purge` it deletes from its target whatever its source lacks."""
    shell, step = invocation.shell, invocation.step
    if len(invocation.arguments) > 1:
        source, target = invocation.arguments[:2]
        shell.write(step, f"{target}/{unknowns.FOUND}", shell.read(step, source))
        if not {"/mir", "/purge"}.isdisjoint(word.lower() for word in invocation.arguments):
            _mirror(invocation, ["."], target, is_remote=False)
    return ""


def patch(invocation: Invocation) -> str:
    text = roles.apply(invocation)
    if "dry-run" not in invocation.step.traits:
        apply_patch(invocation.shell, "\n".join([text, *invocation.all("text")]))
    return unknowns.OUTPUT


def verify(invocation: Invocation) -> str:
    """A download whose checksum or signature is checked is no longer unseen code."""
    roles.apply(invocation)
    files = invocation.shell.trace.files
    invocation.shell.trace.budget.spend(len(files))
    if invocation.has("--check", "--verify") or "verify" in "".join(invocation.step.operands[:2]):
        for path, text in files.items():
            checked = (unknowns.OUTPUT if each == unknowns.DOWNLOADED else each for each in possible(text))
            files[path] = invocation.shell.choices.one_of(checked)
    return unknowns.OUTPUT


HANDLERS = {
    "copy": copy,
    "move": move,
    "link": link,
    "tee": tee,
    "dd": convert_and_copy,
    "tar": archive,
    "zip": zip_files,
    "remove-item": remove_item,
    "set-content": set_content,
    "robocopy": robocopy,
    "patch": patch,
    "verify": verify,
}
