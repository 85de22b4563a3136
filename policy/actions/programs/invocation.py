"""One run of a program: its words sorted into options and operands, each with its role."""

import re
from collections.abc import Sequence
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


class Invocation:
    def __init__(self, shell: "Shell", step: Step, spec: Spec, stdin: str) -> None:
        self.shell = shell
        self.step = step
        self.spec = spec  # That of the last subcommand.
        self.stdin = stdin
        self.arguments: list[str] = []  # The operands after the last subcommand.
        self.values: list[tuple[str, str]] = []  # Options' values and operands, as (role, word).
        self.rest: Sequence[str] = ()
        self.rest_role = ""
        self._options: list[str] = []
        self._option_before: dict[int, str] = {}  # By position in `arguments`, for unknown options.
        self._sort_words()

    def has(self, *options: str) -> bool:
        return not set(options).isdisjoint(self.step.options)

    def all(self, role: str) -> list[str]:
        return [word for its_role, word in self.values if its_role == role]

    def last(self, role: str) -> str | None:
        return dict(self.values).get(role)

    def _sort_words(self) -> None:
        step, words, arguments = self.step, self.step.words, self.arguments
        operands: list[str] = []
        doubtful: list[int] = []
        unknown_option = ""
        options_ended = False
        at = 1
        count = len(words)
        while at < count and not self.rest_role:
            word = words[at]
            at += 1
            if not options_ended and (word[:1] == "-" != word or (word[:1] == "/" and self._is_switch(word))):
                options_ended = word == "--"
                unknown_option = word if not options_ended and word not in self.spec.roles else ""
                at = at if options_ended else self._option(word, at)
                continue
            if unknown_option and "=" not in unknown_option and len(doubtful) < 16:
                doubtful.append(len(operands))
                self._option_before[len(arguments)] = unknown_option
                self._options.append(f"{unknown_option}={word}")
            spec = self.spec
            if (
                spec.has_subcommands
                and len(arguments) <= len(doubtful)
                and (subcommand := spec.subcommand(word))
            ):
                self.spec, options_ended = subcommand, False
                arguments.clear()
            elif len(arguments) == spec.rest_position:
                self.rest, self.rest_role = words[at - 1 :], spec.operands[-1]
                operands += [word for word in self.rest if word[:1] != "-"]
                break
            else:
                arguments.append(word)
            operands.append(word)
            unknown_option = ""
        step.operands, step.doubtful = tuple(operands), tuple(doubtful)
        if self._options:
            self._finish_options()
        if arguments:
            self._assign_roles()

    def _is_switch(self, word: str) -> bool:
        """As in `rd /s/q`."""
        return word[:2].lower() in self.spec.roles and word[2:3] in ("", "/", ":")

    def _option(self, word: str, at: int) -> int:
        """Returns the position of the next word to read."""
        spec = self.spec
        if spec.roles.get(word) == "":
            self._options += spec.spellings[word]
            return at
        if spec.bundles(word):
            return self._bundle(word, at)
        if word[0] == "/" and word.count("/") > 1:
            for switch in word[1:].lower().split("/"):
                self._options += spec.spellings.get(f"/{switch}", ())
            return at
        name, separator, value = word.partition(":" if spec.style == "windows" else "=")
        names = spec.spellings.get(name) or self._respelled(name)
        role = spec.role_of(names[-1])
        if name.startswith("--no-") and not role:
            undone = spec.spellings.get("--" + name[5:], ("--" + name[5:],))
            self._options = [option for option in self._options if option not in undone]
        if role or separator:
            return self._valued(names, role, value if separator else None, at)
        self._options += names
        return at

    def _respelled(self, name: str) -> tuple[str, ...]:
        """The option meant by an abbreviation, by another letter case, or by one dash too many."""
        spec = self.spec
        if spec.style == "long" and name.startswith("--"):
            return spec.spellings.get(name[1:]) or (name, name[1:])
        is_windows = spec.style == "windows"
        name = name.lower() if is_windows else name
        if name in spec.spellings or not (is_windows or len(name) > 3):
            return spec.spellings.get(name, (name,))
        is_sure = is_windows or len(name) > 12  # A short one may be a flag that the table does not list.
        meant = [full for full, role in spec.roles.items() if full.startswith(name) and (is_sure or not role)]
        return (name, *spec.spellings[meant[0]]) if meant else (name,)

    def _bundle(self, word: str, at: int) -> int:
        spec = self.spec
        self._options.append(word)
        for position, letter in enumerate(word[1:32], 2):
            names = spec.spellings.get(f"-{letter}") or (f"-{letter}",)
            if role := spec.role_of(names[0]):
                return self._valued(
                    names, role, word[position:].removeprefix("=") or word[position:] or None, at
                )
            self._options += names
        return at

    def _valued(self, names: tuple[str, ...], role: str, value: str | None, at: int) -> int:
        words = self.step.words
        if value is None:
            value, at = "".join(words[at : at + 1]), at + 1
        if role or value.lower() not in _OFF:
            self._options += names
        self._options += [f"{name}={value}" for name in names]
        if role in TAKE_THE_REST:
            self.rest, self.rest_role = [value, *words[at:]], role
        else:
            self.values.append((role or _guessed_role(names[0]), value))
        return at

    def _finish_options(self) -> None:
        step = self.step
        step.options = tuple(self._options)
        if "--recursive" in step.options:
            step.add_trait("recursive")
        if not _HARMLESS.isdisjoint(step.options):
            step.add_trait("dry-run")

    def _assign_roles(self) -> None:
        """A role with a `*` takes all the operands that the roles around it leave over."""
        roles, arguments = self.spec.operands, self.arguments
        if self.spec.instead and not self.spec.instead.isdisjoint(self._options):
            roles = roles[1:]
        spread: list[str] = []
        for role in roles:
            spread += [role[:-1]] * (len(arguments) - len(roles) + 1) if role[-1] == "*" else [role]
        if roles == ["guess*"]:
            for position, option in self._option_before.items():
                spread[position : position + 1] = [_guessed_role(option)]
        self.values += zip(spread, arguments, strict=False)


def _guessed_role(option: str) -> str:
    """A file given to an option such as `--private-key` is used by the program, not shown."""
    return "guess-use" if _takes_credentials(option) else "guess"
