"""One run of a program: its words sorted into options and operands, each with its role."""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from policy.actions.programs.table import TAKE_THE_REST, Spec
from policy.actions.step import Step

if TYPE_CHECKING:
    from policy.actions.shell.interpreter import Shell

_OFF = frozenset({"false", "none", "no", "0", "$false"})
_takes_credentials = re.compile(
    r"^-.$|key|identity|cred|cert|conf|env|ssh|secret|token|file|path|var|mount|volume"
).search
_HARMLESS = frozenset({"--dry-run", "--dryrun", "--help", "-help", "--what-if", "-whatif"})
_MAX_DOUBTFUL = 16  # Operands of one command that may be taken for the value of an unknown option.
_MAX_BUNDLED = 31  # Letters read from a word such as `-rf`.


class Invocation:
    rest: Sequence[str] = ()  # The words that are no longer the program's own.
    rest_role = ""
    _given: frozenset[str] = frozenset()  # The options, for look-up.

    def __init__(self, shell: "Shell", step: Step, spec: Spec, stdin: str) -> None:
        self.shell = shell
        self.step = step
        self.spec = spec  # The spec of the last subcommand.
        self.stdin = stdin
        self.arguments: list[str] = []  # The operands after the last subcommand.
        self.values: list[tuple[str, str]] = []  # Options' values and operands, as (role, word).
        self._options: list[str] = []
        self._undone: dict[str, int] = {}  # Options negated by `--no-`, with its position.
        self._option_before: dict[int, str] = {}  # By position in `arguments`, for unknown options.
        if len(step.words) > 1:
            self._sort_words(iter(step.words[1:]))

    def has(self, *options: str) -> bool:
        return not self._given.isdisjoint(options)

    def all(self, role: str) -> list[str]:
        return [word for its_role, word in self.values if its_role == role]

    def last(self, role: str) -> str | None:
        return dict(self.values).get(role)

    def _sort_words(self, words: Iterator[str]) -> None:
        step, spec, arguments = self.step, self.spec, self.arguments
        operands: list[str] = []
        doubtful: tuple[int, ...] = ()
        unknown_option = ""
        options_ended = False
        for word in words:
            if word.startswith(("-", "/")) and not options_ended:
                if word == "--":
                    options_ended, unknown_option = True, ""
                    continue
                is_option = word != "-" if word[0] == "-" else self._is_switch(word)
                if is_option:
                    unknown_option = "" if word in spec.roles else word
                    self._option(word, words)
                    continue
            if unknown_option and "=" not in unknown_option and len(doubtful) < _MAX_DOUBTFUL:
                doubtful += (len(operands),)
                self._option_before[len(arguments)] = unknown_option
                self._options.append(f"{unknown_option}={word}")
            if spec.has_subcommands and len(arguments) <= len(doubtful) and (inner := spec.subcommand(word)):
                self.spec = spec = inner
                options_ended = False
                arguments.clear()
            elif len(arguments) == spec.rest_position:
                self.rest, self.rest_role = [word, *words], spec.operands[-1]
                operands += [word for word in self.rest if word[:1] != "-"]
                break
            else:
                arguments.append(word)
            operands.append(word)
            unknown_option = ""
        step.operands, step.doubtful = tuple(operands), doubtful
        if self._options:
            self._finish_options()
        if arguments:
            self._assign_roles()

    def _is_switch(self, word: str) -> bool:
        """As in `rd /s/q`."""
        return word[:2].lower() in self.spec.roles and word[2:3] in ("", "/", ":")

    def _option(self, word: str, following: Iterator[str]) -> None:
        spec = self.spec
        if spec.roles.get(word) == "":
            self._options += spec.spellings[word]
        elif spec.bundles(word):
            self._bundle(word, following)
        elif word[0] == "/" and word.count("/") > 1:
            for switch in word[1:].lower().split("/"):
                self._options += spec.spellings.get(f"/{switch}", ())
        else:
            self._named(word, following)

    def _named(self, word: str, following: Iterator[str]) -> None:
        spec = self.spec
        name, separator, value = word.partition(":" if spec.style == "windows" else "=")
        names = spec.spellings.get(name) or spec.respelled(name)
        role = spec.roles.get(names[-1], "")
        if name.startswith("--no-") and not role:
            undone = spec.spellings.get("--" + name[5:], ("--" + name[5:],))
            self._undone |= dict.fromkeys(undone, len(self._options))
        if role or separator:
            self._valued(names, role, value if separator else None, following)
        else:
            self._options += names

    def _bundle(self, word: str, following: Iterator[str]) -> None:
        spec, options = self.spec, self._options
        options.append(word)
        for position, letter in enumerate(word[1 : 1 + _MAX_BUNDLED], 2):
            if (option := f"-{letter}") not in spec.roles:
                options.append(option)
            elif role := spec.roles[option]:
                attached = word[position:]
                value = attached.removeprefix("=") or attached  # In `-F=`, the `=` is the value.
                self._valued(spec.spellings[option], role, value or None, following)
                return
            else:
                options += spec.spellings[option]

    def _valued(self, names: tuple[str, ...], role: str, value: str | None, following: Iterator[str]) -> None:
        if value is None:
            value = next(following, "")
        if role or value.lower() not in _OFF:
            self._options += names
        for name in names:
            self._options.append(f"{name}={value}")
        if role in TAKE_THE_REST:
            self.rest, self.rest_role = [value, *following], role
        else:
            self.values.append((role or _guessed_role(names[0]), value))

    def _finish_options(self) -> None:
        step, options = self.step, self._options
        if self._undone:
            options = [option for at, option in enumerate(options) if at >= self._undone.get(option, 0)]
        step.options, self._given = tuple(options), frozenset(options)
        if "--recursive" in self._given:
            step.add_trait("recursive")
        if not _HARMLESS.isdisjoint(self._given):
            step.add_trait("dry-run")

    def _assign_roles(self) -> None:
        """A role with a `*` takes all the operands that the roles around it leave over."""
        roles, arguments = self.spec.operands, self.arguments
        if self.spec.instead and not self.spec.instead.isdisjoint(self._given):
            roles = roles[1:]
        spread: list[str] = []
        for role in roles:
            spread += [role[:-1]] * (len(arguments) - len(roles) + 1) if role[-1] == "*" else [role]
        if self._option_before and roles == ["guess*"]:
            for position, option in self._option_before.items():
                spread[position : position + 1] = [_guessed_role(option)]
        self.values += zip(spread, arguments)  # noqa: B905 - either may be longer, and a keyword is slow


def _guessed_role(option: str) -> str:
    """A file given to an option such as `--private-key` is used by the program, not shown."""
    return "guess-use" if _takes_credentials(option) else "guess"
