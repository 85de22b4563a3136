from enum import StrEnum
from typing import Annotated, Any

import pytest
from msgspec import Meta, Struct

from policy.schema import yamlfile
from policy.schema.yamlfile import ConfigError, Document


class Colour(StrEnum):
    RED = "red"
    GREEN = "green"


class Item(Struct):
    name: str

    def __post_init__(self):
        if self.name == "bad":
            raise ValueError("that name is taken")


class Settings(Struct):
    text: str = ""
    count: Annotated[int, Meta(le=100_000)] = 0
    share: float = 0
    on: bool = False
    colour: Colour = Colour.RED
    names: tuple[str, ...] = ()
    items: tuple[Item, ...] = ()
    maybe: str | None = "unset"
    raw: Any = None


def read(text):
    return Document(text, "f.yaml").convert(Settings)


@pytest.mark.parametrize(
    "word", ["no", "on", "12:30", "0755", "1.10", "2027-01-02", "1e3", "null", "0x1F", "="]
)
def test_text_stays_as_written(word):
    settings = read(f"text: {word}\nnames: [{word}]")
    assert (settings.text, settings.names) == (word, (word,))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", Settings()),
        ("# only a comment", Settings()),
        ("on: no", Settings(on=False)),
        ("on: Yes", Settings(on=True)),
        ("count: '8080'", Settings(count=8080)),
        ("share: 3", Settings(share=3.0)),
        ("colour: GREEN", Settings(colour=Colour.GREEN)),
        ("text: a\xa0", Settings(text="a")),
        ("names: one", Settings(names=("one",))),
        ("items:\n# - name: a", Settings()),
        ("maybe:", Settings(maybe=None)),
        (
            "raw: [no, 12:30, 0755, 7, '7', true, ~]",
            Settings(raw=["no", "12:30", "0755", 7, "7", True, None]),
        ),
        (
            "items: [&a {name: x}, {<<: *a}, {<<: *a, name: y}]",
            Settings(items=(Item("x"), Item("x"), Item("y"))),
        ),
    ],
)
def test_the_target_type_decides(text, expected):
    assert read(text) == expected


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("text: a\ncuont: 1", 'f.yaml:2: unknown key "cuont"; closest is "count"'),
        ("Text: a", 'f.yaml:1: unknown key "Text"; closest is "text"'),
        ("text: a\ncount: 1\ntext: b", 'f.yaml:3: duplicate key "text", first given on line 1'),
        ("raw:\n  a: 1\n  a: 2", "f.yaml:3: duplicate key"),
        ("colour: gren", 'f.yaml:1: "colour" cannot be "gren"; closest is "green"'),
        ("count: 0755", 'f.yaml:1: "count" takes a whole number, not "0755"'),
        ("count: 12:30", '"count" takes a whole number, not "12:30"'),
        ("share: .nan", '"share" takes a number'),
        ("text: a\ncount: 200000", 'f.yaml:2: "count": Expected `int` <= 100000'),
        ("text: [a]", '"text" takes text, not a list'),
        ("names:", '"names" has no value'),
        ("items:\n- name: a\n- {}", 'f.yaml:3: "name" is missing'),
        ("items:\n- name: a\n- name: bad", "f.yaml:3: that name is taken"),
        ("- a", "the file takes keys with values, not a list"),
        ("items:\n\t- name: a", "indent with spaces, not tabs"),
        ("```yaml\ntext: a\n```", "remove the Markdown fence"),
        ("on: no\ntext:\xa0a\ncount: 1", "line 2 has a no-break space"),
        ("names: [“a”]", "curly quotes"),
        ("text: *.py", "put the whole value in single quotes"),
        ("text: !has(args.x)", "put the whole value in single quotes"),
        ("# é😀\r\ntext: ! has(args.x)", "put the whole value in single quotes"),
        ("text: !!python/object/apply:os.getcwd []", "for a tag"),
        ("text: a\n---\ntext: b", "f.yaml:2: not valid YAML"),
        ("text: \0", "not valid YAML"),
        ("raw: &a [*a]", "nested more than 64 levels"),
        pytest.param("raw: " + "[" * 100_000, "f.yaml", id="deep"),
        pytest.param("#" * (9 << 20), "larger than 8 MiB", id="huge"),
    ],
)
def test_errors_name_the_line_and_the_cause(text, error):
    with pytest.raises(ConfigError) as caught:
        read(text)
    assert error in str(caught.value)


@pytest.mark.slow
def test_an_alias_bomb_is_refused():
    levels = "".join(f"  - &n{n + 1} [{', '.join([f'*n{n}'] * 9)}]\n" for n in range(12))
    with pytest.raises(ConfigError, match="once aliases are expanded"):
        read(f"raw:\n  - &n0 x\n{levels}")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_as_people_save_them(tmp_path, encoding, newline):
    path = tmp_path / "f.yaml"
    path.write_bytes("text: café\nnames:\n  - a\n".replace("\n", newline).encode(encoding))
    assert yamlfile.load(path, Settings) == Settings(text="café", names=("a",))


def test_unreadable_files_say_why(tmp_path):
    path = tmp_path / "f.yaml"
    with pytest.raises(ConfigError, match="cannot be read: No such file"):
        yamlfile.load(path, Settings)
    path.write_bytes("on: true\ntext: café".encode("cp1252"))
    with pytest.raises(ConfigError, match=r"f\.yaml:2: is not UTF-8"):
        yamlfile.load(path, Settings)


def test_a_sub_tree_is_converted_later_with_its_own_lines():
    document = Document("raw:\n  - first: {name: 007}\n  - second:\n      nmae: b\n", "f.yaml")
    assert document.convert(Item, ("raw", 0, "first")) == Item("007")
    assert str(document.error(("raw", 1, "second", "absent"), "no good")) == "f.yaml:3: no good"
    with pytest.raises(ConfigError, match=r'f\.yaml:4: unknown key "nmae"'):
        document.convert(Item, ("raw", 1, "second"))
