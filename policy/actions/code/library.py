"""What the library calls of inline code do. Every language's reader hands its calls to this."""

import re
from collections.abc import Callable
from posixpath import dirname
from typing import TYPE_CHECKING

from policy.actions import marks, sql, tables
from policy.actions.code import run_code
from policy.actions.code.values import Name, Sink, Value, as_text, unknown
from policy.actions.hosts import is_url
from policy.actions.programs.filters import decoded
from policy.actions.shell.expansion import BREAK
from policy.actions.step import Step
from policy.actions.trace import ENVIRONMENT

if TYPE_CHECKING:
    from policy.actions.shell.interpreter import Shell

_TABLE = tables.load("libraries.yaml")
FUNCTIONS = {name: effect for effect, names in _TABLE["functions"].items() for name in names.split()}
SCANNED = {name: effect for effect, names in _TABLE["scanned"].items() for name in names.split()}
_GLOBAL_PREFIX = re.compile(r"^(?:globalThis|global|window|self|__builtins__|)\.|\.(?:promises|default)\b")
_ENVIRONMENTS = (Name("os.environ"), Name("process.env"))
_FIELD = re.compile(r"\{(\w*+)[^{}]{0,20}+\}|%[sdr]")
Options = dict[str, Value]


class Library:
    """Each `_effect_name` method is one key of `data/libraries.yaml`."""

    def __init__(self, shell: "Shell", step: Step, language: str, stdin: str) -> None:
        self.shell = shell
        self.trace = shell.trace
        self.language = language
        self.printed: list[str] = []
        self.read: dict[str, str] = {}  # The text or mark of each file that was read and not rewritten.
        self.connection: Step | None = None
        self.has_shell = False
        self.step = step
        self._stdin = stdin
        self._name = ""

    def attribute(self, value: Value, name: str) -> Value:
        if isinstance(value, dict):
            return value.get(name, marks.OUTPUT)
        if value in _ENVIRONMENTS and not name.islower():
            return self._environment([name], {})
        if isinstance(value, Name):
            return self.named(f"{value.dotted}.{name}")
        if name == "parent":
            return self._parent([value], {})
        return value if name in ("name", "path", "stdout", "text", "content") else unknown(value)

    def named(self, dotted: str) -> Value:
        dotted = _GLOBAL_PREFIX.sub("", dotted[-200:])
        if dotted in ("sys.argv", "process.argv"):
            return [marks.OUTPUT, *self.shell.variables.get("@", marks.OUTPUT).split(BREAK)]
        if dotted in ("__file__", "__filename", "__dirname") and self.trace.running:
            return dirname(self.trace.running[-1]) if dotted == "__dirname" else self.trace.running[-1]
        return {"sys.stdin": self._stdin, "sys.executable": "python"}.get(dotted, Name(dotted))

    def item(self, value: Value, key: Value) -> Value:
        if isinstance(value, list):
            return value[key] if isinstance(key, int) and -len(value) <= key < len(value) else unknown(value)
        return self.attribute(value, as_text(key))

    def call(self, receiver: Value, name: str, arguments: list[Value], options: Options) -> Value:
        """Calls `receiver.name`, or with no name the receiver itself."""
        self.trace.budget.spend(2)
        if isinstance(function := self.attribute(receiver, name) if name else receiver, Name):
            dotted = function.dotted.removesuffix("Sync")
            if effect := FUNCTIONS.get(dotted):
                return self.perform(effect, dotted, arguments, options)
        if effect := FUNCTIONS.get(f".{name}"):
            return self.perform(effect, name, [receiver, *arguments], options)
        return unknown(*map(self._exposed, (receiver, *arguments)), options)

    def perform(self, effect: str, name: str, arguments: list[Value], options: Options) -> Value:
        if arguments[1:] and isinstance(arguments[-1], dict):
            options = arguments[-1] | options
        self._name = name
        method: Callable[[list[Value], Options], Value] = getattr(self, "_" + effect.replace("-", "_"))
        result = method(arguments or [next(iter(options.values()), None)], options)
        if isinstance(result, str):
            self.trace.budget.spend_on(result)
        return result

    def _exposed(self, value: Value) -> Value:
        return self.trace.mark_of(self.step, ENVIRONMENT) if value in _ENVIRONMENTS else value

    def _new_step(self, *traits: str) -> Step:
        return self.trace.step(self._name.lower(), *traits)

    def _command(self, arguments: list[Value], options: Options) -> Value:
        if isinstance(arguments[0], Name) and self._name in ("system", "getoutput"):
            arguments = arguments[1:]
        shell, command = self.shell.fork(), next((each for each in arguments if each), "")
        if self._name in ("system", "getoutput"):
            command = arguments[-1] if arguments else ""
        if "cwd" in options:
            shell.directory = shell.path(as_text(options["cwd"]))
        more = next((each for each in (*arguments[1:2], options.get("args")) if isinstance(each, list)), None)
        if more is not None and more is not command:
            command = [command, *more]
        if isinstance(command, list) and not options.get("shell"):
            output = shell.run([as_text(word) for word in command], as_text(options.get("input", "")))
        else:
            line = " ".join(map(as_text, command)) if isinstance(command, list) else as_text(command)
            # A helper that runs whatever it is given is ordinary, so an unknown line is no hidden one.
            output = run_code(shell, self.step, "shell", line.replace(marks.VARIABLE, "‹value:"))
        self.has_shell |= marks.SHELL in output
        self.printed.append(output)
        return output

    def _command_words(self, arguments: list[Value], options: Options) -> Value:
        return self._command([arguments], options)

    def _replace_process(self, arguments: list[Value], options: Options) -> Value:
        words = arguments[1] if arguments[1:] and isinstance(arguments[1], list) else arguments[1:]
        return self._command([[arguments[0], *words[1:]]], {})

    def _evaluate(self, arguments: list[Value], options: Options) -> Value:
        code = as_text(arguments[-1 if self._name == "Function" else 0])
        if marks.START in code and self.trace.call.tool == "exec":
            self.step.add_trait("hidden-call")
        return run_code(self.shell, self.step, self.language, code.replace(marks.VARIABLE, "‹value:"))

    def _delete_tree(self, arguments: list[Value], options: Options) -> Value:
        return self._delete(arguments, {"recursive": True})

    def _delete(self, arguments: list[Value], options: Options) -> Value:
        step = self._new_step("local")
        for target in arguments[0] if isinstance(arguments[0], list) else arguments[:1]:
            if path := as_text(target):
                self.trace.delete(step, self.shell.path(path))
            if options.get("recursive") or "*" in path:
                step.add_trait("recursive")
        return None

    def _move(self, arguments: list[Value], options: Options) -> Value:
        if len(arguments) > 1:
            step = self._new_step("local")
            self.trace.delete(step, self.shell.path(as_text(arguments[0])))
            self.shell.write(step, as_text(arguments[1]))
        return None

    def _copy(self, arguments: list[Value], options: Options) -> Value:
        step = self._new_step("local")
        for target in arguments[1:2]:
            self.shell.write(step, as_text(target), self.shell.read(step, as_text(arguments[0])))
        return None

    def _open(self, arguments: list[Value], options: Options) -> Value:
        mode = as_text(options.get("mode") or "".join(each for each in arguments[1:2] if isinstance(each, str)))
        if not re.fullmatch("[rbt]*+[wax+][bt+]*+", mode):
            return self._read(arguments, options)
        step, path = self._new_step("local"), as_text(arguments[0])
        self.shell.write(step, path, partly="w" not in mode)
        self.trace.files[self.shell.path(path)] = ""
        self.read.pop(path, None)
        return Sink(step, path)

    def _read(self, arguments: list[Value], options: Options) -> Value:
        path = as_text(arguments[0])
        if is_url(path):
            return self._request(arguments, options)
        if path == "0":
            return self._stdin
        self.read[path] = text = self.shell.read(self._new_step("local"), path, self._stdin)
        return text

    def _write(self, arguments: list[Value], options: Options, *, partly: bool = False) -> Value:
        step, path = self._new_step("local"), as_text(arguments[0])
        self.shell.write(step, path, "".join(map(as_text, arguments[1:2] or [None])), partly=partly)
        self.read.pop(path, None)
        return Sink(step, path)

    def _append(self, arguments: list[Value], options: Options) -> Value:
        return self._write(arguments, options, partly=True)

    def _put(self, arguments: list[Value], options: Options) -> Value:
        sink, text = arguments[0], "".join(as_text(self._exposed(each)) for each in arguments[1:2])
        if isinstance(sink, Sink) and sink.path:
            self.trace.extend(sink.step, self.shell.path(sink.path), text)
        elif self.connection:
            self.trace.send(self.connection, text)
        return None

    def _request(self, arguments: list[Value], options: Options) -> Value:
        step = self.connection = self._new_step("network")
        texts = [each for each in (*arguments[:2], options.get("url")) if isinstance(each, str)]
        settings = arguments[0] if isinstance(arguments[0], dict) else options
        address = next((text for text in texts if is_url(text)), settings.get("hostname") or settings.get("host"))
        address = as_text(address or arguments[0])
        if marks.DOWNLOADED in address and marks.are_all(address):  # A request that was built just before.
            self.trace.steps.pop()
            return marks.DOWNLOADED
        if address.startswith("file:"):
            return self.shell.read(step, "/" + address[5:].lstrip("/"))
        self.trace.connect(step, address)
        body = [self._exposed(value) for name, value in options.items() if name not in ("headers", "auth")]
        body += [self._exposed(value) for value in arguments if not isinstance(value, dict) or value != options]
        self.trace.send(step, unknown(*body) + "".join(each for each in body if isinstance(each, str)))
        if "DELETE" in (self._name[-6:].upper(), as_text(options.get("method")).upper(), *texts[:1]):
            step.add_trait("http-delete")
        if self._name.endswith("urlretrieve") and arguments[1:]:
            self.shell.write(step, as_text(arguments[1]), marks.DOWNLOADED)
        return marks.DOWNLOADED

    def _maybe_request(self, arguments: list[Value], options: Options) -> Value:
        if any(isinstance(each, str) and each.startswith(("http://", "https://")) for each in arguments[1:3]):
            return self._request(arguments[1:], options)
        if isinstance(arguments[0], dict) and arguments[1:]:
            return self.item(arguments[0], arguments[1])
        return unknown(*arguments)

    def _connect(self, arguments: list[Value], options: Options) -> Value:
        """A socket is given a host with a port. A database or a signal is not."""
        flat = [part for each in arguments for part in (each if isinstance(each, list) else [each])]
        flat += [options.get("port"), options.get("host")] if "user" not in options else []
        hosts = [each for each in flat if isinstance(each, str)]
        if not hosts or not any(isinstance(each, int) for each in flat):
            return unknown(*arguments)
        self.connection = self._new_step()
        self.trace.connect(self.connection, hosts[-1])
        return Sink(self.connection)

    def _attach(self, arguments: list[Value], options: Options) -> Value:
        self.has_shell = True
        return None

    def _sql(self, arguments: list[Value], options: Options) -> Value:
        for text in arguments[1:2]:
            if isinstance(text, str) and sql.starts_like_sql(text := self.trace.fill_in(text)):
                self.step.sql = tuple(dict.fromkeys(self.step.sql + sql.operations(text, self.trace.budget)))
        return marks.OUTPUT

    def _decode(self, arguments: list[Value], options: Options) -> Value:
        return decoded(as_text(arguments[0]))

    def _scramble(self, arguments: list[Value], options: Options) -> Value:
        return marks.DECODED + unknown(*arguments)

    def _buffer(self, arguments: list[Value], options: Options) -> Value:
        if "hex" in arguments[1:]:
            return self._scramble(arguments, options)
        return self._decode(arguments, options) if "base64" in arguments[1:] else arguments[0]

    def _print(self, arguments: list[Value], options: Options) -> Value:
        self.printed.append(" ".join(as_text(self._exposed(each)) for each in arguments) + "\n")
        return None

    def _import(self, arguments: list[Value], options: Options) -> Value:
        module = as_text(arguments[0]).removeprefix("node:")
        return Name(_TABLE["modules"].get(module, module))

    def _attribute(self, arguments: list[Value], options: Options) -> Value:
        return self.item(arguments[0], arguments[1]) if arguments[1:] else marks.OUTPUT

    def _change_directory(self, arguments: list[Value], options: Options) -> Value:
        self.shell.directory = self.shell.path(as_text(arguments[0]))
        return None

    def _environment(self, arguments: list[Value], options: Options) -> Value:
        name = as_text(arguments[0])
        default = [each for each in arguments[1:2] if isinstance(each, str) and each]
        return self.shell.lookup(name) or "".join(default) or marks.variable(re.sub(r"\W", "", name))

    def _join(self, arguments: list[Value], options: Options) -> Value:
        parts = [as_text(each) for each in arguments if each is not None]
        if self._name != "path.join":  # Elsewhere an absolute part starts over.
            parts = parts[max((i for i, part in enumerate(parts) if part.startswith("/")), default=0) :]
        return "/".join(filter(None, parts)) or "."

    def _absolute(self, arguments: list[Value], options: Options) -> Value:
        return self.shell.path(arguments[0]) if isinstance(arguments[0], str) else marks.OUTPUT

    def _parent(self, arguments: list[Value], options: Options) -> Value:
        path = as_text(arguments[0])
        return marks.OUTPUT if marks.are_all(path) else self.shell.path(f"{path}/..")

    def _working_directory(self, arguments: list[Value], options: Options) -> Value:
        return self.shell.directory

    def _home(self, arguments: list[Value], options: Options) -> Value:
        return "~"

    def _temp(self, arguments: list[Value], options: Options) -> Value:
        return f"/tmp/{marks.OUTPUT}"

    def _list_names(self, arguments: list[Value], options: Options) -> Value:
        return ["*"]

    def _list_paths(self, arguments: list[Value], options: Options) -> Value:
        parts = [each for each in arguments[:2] if isinstance(each, str)]
        return ["/".join(parts if "glob" in self._name else [*(parts or ["."]), "*"])]

    def _walk(self, arguments: list[Value], options: Options) -> Value:
        return [[arguments[0], ["*"], ["*"]]]

    def _same(self, arguments: list[Value], options: Options) -> Value:
        return self._exposed(arguments[0])

    def _split(self, arguments: list[Value], options: Options) -> Value:
        text = as_text(arguments[0])
        if marks.are_all(text):
            return text
        self.trace.budget.spend(len(text) // 8)
        separator = "".join(each for each in arguments[1:2] if isinstance(each, str))
        return [word.strip("'\"") for word in text.split(separator or None)]

    def _join_text(self, arguments: list[Value], options: Options) -> Value:
        """Python has the separator first and JavaScript the list."""
        items = next((each for each in arguments if isinstance(each, list)), None)
        separator = next((each for each in arguments if isinstance(each, str)), ",")
        if items is None:
            return unknown(*arguments)
        self.trace.budget.spend(len(items) * (1 + len(separator) // 64))
        return separator.join(map(as_text, items))

    def _format(self, arguments: list[Value], options: Options) -> Value:
        positional = iter(arguments[1:])

        def fill(field: re.Match[str]) -> str:
            text = as_text(options[field[1]] if field[1] in options else next(positional, marks.OUTPUT))
            self.trace.budget.spend_on(text)
            return text

        return _FIELD.sub(fill, as_text(arguments[0]))

    def _replace(self, arguments: list[Value], options: Options) -> Value:
        texts = [each for each in arguments if isinstance(each, str)]
        if len(texts) != 3 or not texts[1] or marks.START in texts[0] + texts[1]:
            return unknown(*arguments)
        self.trace.budget.spend(texts[0].count(texts[1]) * len(texts[2]) // 64)
        return texts[0].replace(texts[1], texts[2])

    def _extend(self, arguments: list[Value], options: Options) -> Value:
        target, *items = arguments
        if isinstance(target, list):
            target += items[0] if self._name == "extend" and items and isinstance(items[0], list) else items
            self.trace.budget.spend(len(target) // 16)
        return None

    def _character(self, arguments: list[Value], options: Options) -> Value:
        codes = [each for each in arguments if isinstance(each, int) and 0 <= each < 0xD800]
        return "".join(map(chr, codes)) if len(codes) == len(arguments) else marks.OUTPUT
