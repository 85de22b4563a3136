"""The parts of git that its words alone do not show: aliases, and whether a path is a whole tree."""

import re
from posixpath import basename

from policy.actions import unknowns
from policy.actions.programs import roles
from policy.actions.programs.invocation import Invocation

_SELECTING_ALL = frozenset(
    {"-z", "-c", "-m", "--modified", "-o", "--others", "--exclude-standard", "--name-only"}
)
_ELSEWHERE = frozenset({"GIT_DIR", "GIT_WORK_TREE"})
_is_plain_file = re.compile(r"[A-Z]\w*file|[A-Z_-]{4,}|gradlew|mvnw|configure|artisan").fullmatch
_is_dot_folder = re.compile(r"\.(?:github|gitlab|vscode|idea|config|circleci|husky|claude)").fullmatch


def git(invocation: Invocation) -> str:
    """Reached when the subcommand is none that the table knows, so it may be an alias."""
    roles.apply(invocation)
    shell, words = invocation.shell, list(invocation.step.words)
    settings = {
        name.lower(): value for name, _, value in (s.partition("=") for s in invocation.all("git-setting"))
    }
    for name in [name for name in shell.variables if name.startswith("GIT_CONFIG_")]:
        value = shell.variable(name) or ""
        if name.startswith("GIT_CONFIG_KEY_"):
            settings[value.lower()] = shell.variable(name.replace("KEY", "VALUE")) or ""
        elif name == "GIT_CONFIG_PARAMETERS":
            settings |= dict(re.findall(r"'([\w.]{1,99})'?='?([^']*)'", value))
    if not invocation.arguments or not (meaning := settings.get(f"alias.{invocation.arguments[0].lower()}")):
        return unknowns.OUTPUT
    rest = words[words.index(invocation.arguments[0]) + 1 :]
    if meaning.startswith("!"):
        return shell.fork().run_text(" ".join([meaning[1:], *rest]))
    inner = shell.fork()
    inner.variables = {}
    return inner.run(["git", *meaning.split(), *rest])


def is_in_scratch(invocation: Invocation) -> bool:
    """Whether the command works on a repository in a temp folder, and nothing points it elsewhere."""
    shell = invocation.shell
    is_redirected = invocation.has("--git-dir", "--work-tree") or shell.variables.keys() & _ELSEWHERE
    if is_redirected or "worktree" in invocation.step.operands[:1]:
        return False
    folders = invocation.all("directory")
    resolver, path = shell.trace.resolver, shell.directory
    if not folders and path == resolver.workspace:
        return False
    for folder in folders:
        path = resolver.resolve(folder or ".", path)
    places = resolver.places(path)
    return "temp" in places and places.isdisjoint(("workspace", "workspace-root"))


def checkout(invocation: Invocation) -> str:
    """Without `--`, the first operand is a branch unless it can only be a path."""
    words, arguments = list(invocation.step.words), invocation.arguments
    if "--" in words:
        paths = words[words.index("--") + 1 :]
    elif invocation.has("-b", "-B", "--orphan", "--track"):
        paths = []
    else:
        paths = [
            word for i, word in enumerate(arguments) if i or word in (".", ":/", "*") or word[-1:] == "/"
        ]
    return _revert(invocation, paths)


def restore(invocation: Invocation) -> str:
    is_index_only = invocation.has("--staged") and not invocation.has("--worktree")
    return unknowns.OUTPUT if is_index_only else _revert(invocation, invocation.arguments)


def _revert(invocation: Invocation, paths: list[str]) -> str:
    roles.apply(invocation)
    is_unnamed = invocation.has("--pathspec-from-file") or (invocation.has("--patch") and not paths)
    if is_unnamed or any(map(_is_tree, paths)):
        invocation.step.add_trait("whole-tree")
    for path in paths:
        if not _is_tree(path):
            invocation.shell.write(invocation.step, path)
    return unknowns.OUTPUT


def clean(invocation: Invocation) -> str:
    """With named folders this is no more than `rm -r` of them."""
    roles.apply(invocation)
    shell = invocation.shell
    paths = [shell.path("." if word.startswith(":") else word) for word in invocation.arguments]
    if not paths or any("workspace-root" in shell.trace.resolver.places(path) for path in paths):
        invocation.step.add_trait("whole-tree")
    return unknowns.OUTPUT


def remove(invocation: Invocation) -> str:
    if invocation.has("--cached", "--dry-run"):
        return unknowns.OUTPUT
    for word in invocation.arguments:
        if word.strip("./*:"):
            invocation.shell.trace.delete(invocation.step, invocation.shell.path(word))
        elif invocation.has("--force"):  # Without it, git keeps files that have uncommitted changes.
            invocation.step.add_trait("whole-tree")
    return unknowns.OUTPUT


def show(invocation: Invocation) -> str:
    """`git show REVISION:PATH` prints a file."""
    roles.apply(invocation)
    paths = [word.partition(":")[2] for word in invocation.arguments if unknowns.START not in word]
    return "".join(invocation.shell.read(invocation.step, path) for path in paths) or unknowns.OUTPUT


def list_files(invocation: Invocation) -> str:
    """All tracked, all changed or all untracked files stand for the whole tree."""
    roles.apply(invocation)
    is_narrowed = not _SELECTING_ALL.issuperset(invocation.step.options)
    return "\n".join(invocation.arguments or [unknowns.FOUND if is_narrowed else "*"])


def diff(invocation: Invocation) -> str:
    if invocation.has("--name-only") and not invocation.arguments:
        return list_files(invocation)
    roles.apply(invocation)
    return unknowns.OUTPUT


def locate(invocation: Invocation) -> str:
    workspace = invocation.shell.trace.resolver.workspace
    if invocation.has("--git-dir", "--absolute-git-dir"):
        return f"{workspace}/.git"
    return workspace if invocation.has("--show-toplevel") else unknowns.OUTPUT


def _is_tree(path: str) -> bool:
    """Nothing here can look at the disk, so a name without an extension is taken for a folder."""
    name = basename(path)
    if unknowns.START in name:
        return False
    if not name.strip(".") or "*" in name or path.startswith(":") or _is_dot_folder(name):
        return True
    return "." not in name and not _is_plain_file(name) and not re.search(r"(?:^|/)(?:bin|scripts)/", path)


HANDLERS = {
    "git": git,
    "git-checkout": checkout,
    "git-restore": restore,
    "git-clean": clean,
    "git-rm": remove,
    "git-diff": diff,
    "git-ls-files": list_files,
    "git-show": show,
    "git-rev-parse": locate,
}
