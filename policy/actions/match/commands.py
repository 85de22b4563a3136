"""Patterns such as `git push --force`: a program, its leading operands, and options that it must have."""

import shlex
from collections.abc import Iterable
from posixpath import dirname

from msgspec import Struct

from policy.actions.globs import has_wildcard, sequence_matches, word_matches
from policy.actions.programs import table
from policy.actions.step import Step

_ANY_PROGRAM = "*"
_SYSTEM_FOLDERS = ("", "/bin", "/usr/bin", "/usr/local/bin", "/sbin", "/usr/sbin", "/opt/homebrew/bin")


def split_pattern(text: str) -> list[str]:
    words = shlex.split(text) if "'" in text or '"' in text else text.split()
    if not words or words[0].startswith("-"):
        raise ValueError(f"the command {text!r} does not start with a program")
    if not {"|", "&&", "||", ";", ">", ">>"}.isdisjoint(words):
        raise ValueError(f"{text!r} is more than one command; a rule matches each command by itself")
    return words


def has_option(step: Step, choices: str) -> bool:
    if not has_wildcard(choices):
        return not set(step.options).isdisjoint(choices.split("|"))
    return any(word_matches(option, choice) for choice in choices.split("|") for option in step.options)


class _Pattern(Struct, frozen=True):
    rule: int
    program: str
    folder: str  # Of the program, as written.
    operands: tuple[str, ...]
    options: tuple[str, ...]
    is_strict: bool

    def matches(self, step: Step, operands: list[str]) -> bool:
        if self.is_strict and step.words and _folder(step.words[0]) not in (self.folder, *_SYSTEM_FOLDERS):
            return False  # Allowing `ls` does not allow `./tools/ls`.
        return (
            word_matches(step.program, self.program)
            and all(has_option(step, option) for option in self.options)
            and sequence_matches(self.operands, operands, _is_one_of, () if self.is_strict else step.doubtful)
        )


class CommandLookup:
    """Indexes each pattern under its program and the rarest word that a matching command must have."""

    def __init__(self) -> None:
        self._by_program: dict[str, dict[str, list[_Pattern]]] = {}

    def add(self, text: str, rule: int, *, is_strict: bool) -> None:
        programs, *words = split_pattern(text)
        for written in programs.split("|"):
            program = table.program_name(written)
            operands, options = _sort_words(program, words)
            pattern = _Pattern(rule, program, _folder(written), (*operands, "**"), options, is_strict)
            by_word = self._by_program.setdefault(_ANY_PROGRAM if has_wildcard(program) else program, {})
            literals = [word.split("|") for word in (*operands, *options) if not has_wildcard(word)]
            for key in min(literals, key=lambda keys: len(by_word.get(keys[0], ())), default=[""]):
                by_word.setdefault(key, []).append(pattern)

    def find(self, step: Step) -> set[int]:
        rules: set[int] = set()
        for by_word in filter(None, map(self._by_program.get, (step.program, _ANY_PROGRAM))):
            operands = list(map(_plain, step.operands))
            for key in by_word.keys() & {"", *operands, *step.options}:
                for pattern in by_word[key]:
                    if pattern.matches(step, operands):
                        rules.add(pattern.rule)
        return rules


def _sort_words(program: str, words: Iterable[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Operands and options, with `-n prod` read as one option where the program's table says so."""
    spec = table.spec_of(program)
    operands: list[str] = []
    options: list[str] = []
    remaining = iter(words)
    for word in remaining:
        if not word.startswith("-") or word == "-":
            operands.append(_plain(word))
            spec = spec.subcommand(word) or spec
        elif spec.roles.get(word) and (value := next(remaining, None)):
            options += [word, value] if value.startswith("-") else [f"{word}={value}"]
        elif spec.bundles(word) and word[1:].isalpha():
            options += [f"-{letter}" for letter in word[1:]]
        elif word != "--":
            options.append(word.lower() if spec.style == "windows" else word)
    return tuple(operands), tuple(options)


def _plain(operand: str) -> str:
    return operand.removeprefix("./").lower() or "."


def _folder(program: str) -> str:
    return dirname(program.replace("\\", "/"))


def _is_one_of(operand: str, choices: str) -> bool:
    return operand == choices or any(word_matches(operand, choice) for choice in choices.split("|"))
