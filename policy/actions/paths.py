"""Paths: their one normal spelling, and the named places in which they lie.

A normal path is absolute, with `C:\\x` written `/c:/x`. It starts with `~` if the home folder is unknown, is
relative if the workspace is unknown, and starts with a placeholder if its start is only known at run time.
"""

import re
from functools import cache, lru_cache
from posixpath import normpath

from policy.actions import tables, unknowns
from policy.actions.globs import GlobSet, has_wildcard, word_matches

_TABLE = tables.load("places.yaml")
VARIABLES: dict[str, str] = _TABLE["variables"]
_WORKED_OUT = ("workspace", "workspace-root", "outside", "unknown", "unset-variable")
PLACES = frozenset({*_WORKED_OUT, *_TABLE["places"]})

_is_normal = re.compile(r"/?[\w-][\w.-]*+(?:/[\w-][\w.-]*+)*+").fullmatch
_needs_respelling = re.compile(r"[\\‹%$:]|^~").search
_HOME = re.compile(
    r"(?:/var)?/root(?![^/])|(?:/var)?/home/[^/]++|(?:(?:/mnt|/cygdrive)?/[a-z]:?)?/users/[^/]++", re.I
)
_DRIVE = re.compile(r"(?://[?.]/)?([A-Za-z]):(?:/|$)")
_MOUNTED_DRIVE = re.compile(r"(?:/mnt|/cygdrive)?/([A-Za-z])(?:/|$)")
_LEADING_VARIABLE = re.compile(r"%(\w+)%|\$\{?(?:env:)?(\w+)\}?", re.I)
_EVERYTHING = frozenset({"*", "**", ".*", "*.*", ".[!.]*", ".[^.]*", ".??*", "?*", "..?*"})
_NOT = "not "  # Starts a pattern that is an exception to a place, and its label.
_ABOVE_HOMES = ("/home", "/Users", "/c:/Users")
_SOME_HOME = "/home/~"
_SETTINGS_SUFFIXES = (".yaml", ".yml", ".json")


@cache
def _places_without(*starts: str) -> GlobSet[str]:
    """The places, less the patterns that start with one of `starts`."""
    globs: GlobSet[str] = GlobSet()
    for place, patterns in _TABLE["places"].items():
        for entry in patterns:
            pattern = entry.removeprefix(_NOT)
            if not pattern.startswith(starts):
                globs.add(pattern, place if pattern == entry else _NOT + place)
    return globs


# A workspace may lie in a system folder, so fixed locations do not count inside it.
_INSIDE, _OUTSIDE = _places_without("/", "~"), _places_without("./")


class PathResolver:
    """The file system as one call sees it. Nothing here looks at a real one."""

    __slots__ = ("_places", "home", "is_windows", "own_paths", "workspace")

    def __init__(self, workspace: str | None, own_paths: tuple[str, ...] = ()) -> None:
        self.workspace, self.home = _workspace_and_home(workspace) if workspace else (".", "~")
        self.is_windows = self.workspace[2:3] == ":"
        self.own_paths = own_paths
        self._places: dict[str, set[str]] = {}

    def resolve(self, path: str, directory: str) -> str:
        if _is_normal(path) and directory[-1] not in "./" and not self.is_windows:
            return path if path[0] == "/" else f"{directory}/{path}"
        if _needs_respelling(path) or self.is_windows:
            path = self._respell(path)
        if not path.startswith(("/", "~/", unknowns.START)):
            path = f"{directory}/{path}"
        if path[0] == "/":
            return normpath("/" + path.lstrip("/"))
        if path[0] == "~":
            return normpath(_SOME_HOME + path[1:]).replace(_SOME_HOME, "~", 1)
        if path[0] == unknowns.START:
            head, slash, rest = path.partition("/")
            rest = normpath(rest.lstrip("/"))
            return head + slash + ("" if rest == "." else rest)
        return normpath(path)

    def _respell(self, path: str) -> str:
        path = path.replace(unknowns.DECODED, "").replace("\\", "/") or unknowns.OUTPUT
        if variable := _LEADING_VARIABLE.match(path):
            value = VARIABLES.get((variable[1] or variable[2]).upper())
            path = value + path[variable.end() :] if value else path
        if path[0] == "~":
            user, _, rest = path[1:].partition("/")
            if user == "+":
                return f"./{rest}"
            if not user:
                return f"{self.home}/{rest}"
            if user.isidentifier():
                return f"/home/{user}/{rest}"
        drive = _DRIVE.match(path) or (self.is_windows and _MOUNTED_DRIVE.match(path))
        return f"/{drive[1].lower()}:/{path[drive.end() :]}" if drive else path

    def spellings(self, path: str) -> list[str]:
        """A path in lower case: as it is, from its home folder, and from the workspace."""
        found = [path.lower().rstrip("/")]
        if home := _HOME.match(path):
            found.append("~" + path[home.end() :].lower())
        if (relative := self._relative(path)) is not None:
            found.append(relative.lower())
        return found

    def _relative(self, path: str) -> str | None:
        """`.` or `./x` for a path in the workspace."""
        workspace = self.workspace
        if workspace == ".":
            if path.startswith(("/", "~/", "../", unknowns.START)) or path in ("~", ".."):
                return None
            return path if path == "." else f"./{path}"
        start, rest = path[: len(workspace)], path[len(workspace) :]
        same = start == workspace or (self.is_windows and start.lower() == workspace.lower())
        return f".{rest}" if same and rest[:1] in ("", "/") else None

    def places(self, path: str) -> set[str]:
        if (known := self._places.get(path)) is None:
            known = self._places[path] = self._classify(path)
        return known

    def _classify(self, path: str) -> set[str]:
        relative = self._relative(path)
        globs, spellings = (_INSIDE, [relative.lower()]) if relative else (_OUTSIDE, self.spellings(path))
        if relative and (self.workspace == self.home or self.workspace in _ABOVE_HOMES):
            globs, spellings = _places_without("/"), self.spellings(path)
        places = globs.naming(spellings)
        folder = path
        if is_wild := has_wildcard(path) is not None:
            folder = emptied_folder(path)
            reached = globs.reached_by_wildcard(spellings) | globs.naming(self.spellings(folder))
            places |= {place for place in reached if not place.startswith(_NOT)}
        if places:
            places = {place for place in places if not place.startswith(_NOT) and _NOT + place not in places}
        if relative:
            places.add("workspace")
        elif path[0] == unknowns.START:
            places.add("unknown")
            if (path[-1] == "/" or folder != path) and unknowns.VARIABLES.fullmatch(folder.rstrip("/")):
                places.add("unset-variable")
        elif "temp" not in places:
            places.add("outside")
        if (relative in (None, ".") or folder is not path) and self._holds_workspace(folder):
            places.add("workspace-root")
        for own in self.own_paths:
            if self._is_within(path, own, is_wild=is_wild):
                places.add(_place_of_own(own))
        return places

    def places_below(self, path: str) -> set[str]:
        """callgate's own files inside a folder: they go when the folder does."""
        folder = emptied_folder(path) + "/"
        return {_place_of_own(own) for own in self.own_paths if own.startswith(folder)}

    def _holds_workspace(self, folder: str) -> bool:
        if self.workspace == ".":
            return not folder.strip("./")
        names, patterns = self.workspace.lower().split("/"), folder.lower().rstrip("/").split("/")
        return len(patterns) <= len(names) and all(map(word_matches, names, patterns))

    def _is_within(self, path: str, own: str, *, is_wild: bool) -> bool:
        if own[0] != "/":
            own = self.resolve(own, "/")
        if path[0] == "~" and (home := _HOME.match(own)):
            path = home[0] + path[1:]
        if not is_wild:
            return path.startswith(own) and path[len(own) : len(own) + 1] in ("", "/")
        names, patterns = own.split("/"), path.split("/")
        return len(patterns) >= len(names) and all(map(word_matches, names, patterns))


@lru_cache(maxsize=256)
def _workspace_and_home(given: str) -> tuple[str, str]:
    workspace = given if _is_normal(given) else PathResolver(None).resolve(given, ".")
    home = _HOME.match(workspace)
    return workspace, home[0] if home else "~"


def emptied_folder(path: str) -> str:
    """`a` for `a/*`: whatever happens to all that is in a folder happens to the folder."""
    segments = path.split("/")
    while segments and segments[-1] in _EVERYTHING:
        segments.pop()
    return "/".join(segments) or ("/" if segments else ".")


def _place_of_own(path: str) -> str:
    return "callgate-settings" if path.endswith(_SETTINGS_SUFFIXES) else "callgate-state"
