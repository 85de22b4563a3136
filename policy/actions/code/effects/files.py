"""Library calls that work on files and paths."""

import re
from functools import partial
from typing import TYPE_CHECKING

from policy.actions import unknowns
from policy.actions.code.effects.network import request
from policy.actions.code.values import Options, Sink, Value, as_text
from policy.actions.hosts import is_url

if TYPE_CHECKING:
    from policy.actions.code.library import Effect, Library


def delete(library: "Library", arguments: list[Value], options: Options) -> Value:
    step = library.new_step("local")
    for target in arguments[0] if isinstance(arguments[0], list) else arguments[:1]:
        if path := as_text(target):
            library.trace.delete(step, library.shell.path(path))
        if options.get("recursive") or "*" in path or unknowns.FOUND in path:
            step.add_trait("recursive")
    return None


def move(library: "Library", arguments: list[Value], options: Options) -> Value:
    if len(arguments) > 1:
        step = library.new_step("local", "moves")
        library.trace.delete(step, library.shell.path(as_text(arguments[0])))
        library.shell.write(step, as_text(arguments[1]))
    return None


def copy(library: "Library", arguments: list[Value], options: Options) -> Value:
    step = library.new_step("local")
    for target in arguments[1:2]:
        library.shell.write(step, as_text(target), library.shell.read(step, as_text(arguments[0])))
    return None


def open_file(library: "Library", arguments: list[Value], options: Options) -> Value:
    mode = as_text(options.get("mode") or "".join(each for each in arguments[1:2] if isinstance(each, str)))
    if not re.fullmatch("[rbt]*+[wax+][bt+]*+", mode):
        return read(library, arguments, options)
    step, path = library.new_step("local"), as_text(arguments[0])
    library.shell.write(step, path, partly="w" not in mode)
    library.trace.files[library.shell.path(path)] = ""
    library.read.pop(path, None)
    return Sink(step, path)


def read(library: "Library", arguments: list[Value], options: Options) -> Value:
    path = as_text(arguments[0])
    if is_url(path):
        return request(library, arguments, options)
    if path == "0":
        return library.stdin
    library.read[path] = text = library.shell.read(library.new_step("local"), path, library.stdin)
    return text


def write(library: "Library", arguments: list[Value], options: Options, *, partly: bool = False) -> Value:
    step, path = library.new_step("local"), as_text(arguments[0])
    library.shell.write(step, path, "".join(map(as_text, arguments[1:2] or [None])), partly=partly)
    library.read.pop(path, None)
    return Sink(step, path)


def put(library: "Library", arguments: list[Value], options: Options) -> Value:
    sink, text = arguments[0], "".join(as_text(library.exposed(each)) for each in arguments[1:2])
    if isinstance(sink, Sink) and sink.path:
        library.trace.extend(sink.step, library.shell.path(sink.path), text)
    elif library.connection:
        library.trace.send(library.connection, text)
    return None


def join(library: "Library", arguments: list[Value], options: Options) -> Value:
    parts = [as_text(each) for each in arguments if each is not None]
    if library.name != "path.join":  # Elsewhere an absolute part starts over.
        parts = parts[max((i for i, part in enumerate(parts) if part.startswith("/")), default=0) :]
    return "/".join(filter(None, parts)) or "."


def absolute(library: "Library", arguments: list[Value], options: Options) -> Value:
    return library.shell.path(arguments[0]) if isinstance(arguments[0], str) else unknowns.OUTPUT


def parent(library: "Library", arguments: list[Value], options: Options) -> Value:
    path = as_text(arguments[0])
    if unknowns.UNJUDGED_ORIGIN in path:
        return unknowns.UNJUDGED
    return unknowns.OUTPUT if unknowns.are_all(path) else library.shell.path(f"{path}/..")


def list_paths(library: "Library", arguments: list[Value], options: Options) -> Value:
    parts = [each for each in arguments[:2] if isinstance(each, str)]
    return ["/".join(parts if "glob" in library.name else [*(parts or ["."]), "*"])]


EFFECTS: dict[str, "Effect"] = {
    "delete-tree": lambda library, arguments, _: delete(library, arguments, {"recursive": True}),
    "delete": delete,
    "move": move,
    "copy": copy,
    "open": open_file,
    "read": read,
    "write": write,
    "append": partial(write, partly=True),
    "put": put,
    "join": join,
    "absolute": absolute,
    "parent": parent,
    "working-directory": lambda library, *_: library.shell.directory,
    "home": lambda *_: "~",
    "temp": lambda *_: f"/tmp/{unknowns.OUTPUT}",
    "list-names": lambda *_: ["*"],
    "list-paths": list_paths,
    "walk": lambda _, arguments, __: [[arguments[0], ["*"], ["*"]]],
}
