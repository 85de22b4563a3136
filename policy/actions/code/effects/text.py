"""Library calls that make one value from another, or print one."""

import re
from typing import TYPE_CHECKING

from policy.actions import unknowns
from policy.actions.budget import ITEMS_PER_UNIT, SCANNED_PER_UNIT
from policy.actions.code.values import Name, Options, Value, as_text, unknown
from policy.actions.decoding import decoded

if TYPE_CHECKING:
    from policy.actions.code.library import Effect, Library

_FIELD = re.compile(r"\{(\w*+)[^{}]{0,20}+\}|%[sdr]")


def decode(library: "Library", arguments: list[Value], options: Options) -> Value:
    return decoded(as_text(arguments[0]))


def scramble(library: "Library", arguments: list[Value], options: Options) -> Value:
    return unknowns.DECODED + unknown(*arguments)


def buffer(library: "Library", arguments: list[Value], options: Options) -> Value:
    if "hex" in arguments[1:]:
        return scramble(library, arguments, options)
    return decode(library, arguments, options) if "base64" in arguments[1:] else arguments[0]


def print_text(library: "Library", arguments: list[Value], options: Options) -> Value:
    library.printed.append(" ".join(as_text(library.exposed(each)) for each in arguments) + "\n")
    return None


def import_module(library: "Library", arguments: list[Value], options: Options) -> Value:
    module = as_text(arguments[0]).removeprefix("node:")
    return Name(library.modules.get(module, module))


def attribute(library: "Library", arguments: list[Value], options: Options) -> Value:
    return library.item(arguments[0], arguments[1]) if arguments[1:] else unknowns.OUTPUT


def split(library: "Library", arguments: list[Value], options: Options) -> Value:
    text = as_text(arguments[0])
    if unknowns.are_all(text):
        return text
    library.trace.budget.spend(len(text) // 8)
    separator = "".join(each for each in arguments[1:2] if isinstance(each, str))
    return [word.strip("'\"") for word in text.split(separator or None)]


def join_text(library: "Library", arguments: list[Value], options: Options) -> Value:
    """Python has the separator first and JavaScript the list."""
    items = next((each for each in arguments if isinstance(each, list)), None)
    separator = next((each for each in arguments if isinstance(each, str)), ",")
    if items is None:
        return unknown(*arguments)
    library.trace.budget.spend(len(items) * (1 + len(separator) // SCANNED_PER_UNIT))
    return separator.join(map(as_text, items))


def format_text(library: "Library", arguments: list[Value], options: Options) -> Value:
    positional = iter(arguments[1:])

    def fill(field: re.Match[str]) -> str:
        text = as_text(options[field[1]] if field[1] in options else next(positional, unknowns.OUTPUT))
        library.trace.budget.spend_on(text)
        return text

    return _FIELD.sub(fill, as_text(arguments[0]))


def replace(library: "Library", arguments: list[Value], options: Options) -> Value:
    texts = [each for each in arguments if isinstance(each, str)]
    if len(texts) != 3 or not texts[1] or unknowns.START in texts[0] + texts[1]:
        return unknown(*arguments)
    library.trace.budget.spend(texts[0].count(texts[1]) * len(texts[2]) // SCANNED_PER_UNIT)
    return texts[0].replace(texts[1], texts[2])


def extend(library: "Library", arguments: list[Value], options: Options) -> Value:
    target, *items = arguments
    if isinstance(target, list):
        target += items[0] if library.name == "extend" and items and isinstance(items[0], list) else items
        library.trace.budget.spend(len(target) // ITEMS_PER_UNIT)
    return None


def character(library: "Library", arguments: list[Value], options: Options) -> Value:
    codes = [each for each in arguments if isinstance(each, int) and 0 <= each < 0xD800]
    return "".join(map(chr, codes)) if len(codes) == len(arguments) else unknowns.OUTPUT


EFFECTS: dict[str, "Effect"] = {
    "decode": decode,
    "scramble": scramble,
    "buffer": buffer,
    "print": print_text,
    "import": import_module,
    "attribute": attribute,
    "same": lambda library, arguments, _: library.exposed(arguments[0]),
    "split": split,
    "join-text": join_text,
    "format": format_text,
    "replace": replace,
    "extend": extend,
    "character": character,
}
