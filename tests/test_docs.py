"""The docs' links resolve, their YAML loads, and their commands and settings exist."""

import re
import shlex
from pathlib import Path

import click
import pytest
import yaml
from markdown_it import MarkdownIt

import policy
from proxy import settings
from proxy.cli import main

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
PUBLIC_KEY = "ed25519:4kYb2FjpsYybiuRUXwZ8__5RfmXIEy31Y-LZ2ePm6Wc"
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def tokens(page):
    blocks = MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))
    return [token for block in blocks for token in (block, *(block.children or ()))]


def anchors(page):
    found = tokens(page)
    titles = [found[at + 1].content for at, token in enumerate(found) if token.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    return [link for token in tokens(page) if (link := token.attrGet("href") or token.attrGet("src"))]


def resolves(page, link):
    file, _, anchor = link.partition("#")
    target = page.parent / file if file else page
    return target.exists() and (not anchor or anchor in anchors(target))


@each_page
def test_links_and_anchors_resolve(page):
    assert [link for link in links(page) if "://" not in link and not resolves(page, link)] == []


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")} <= set(links(ROOT / "README.md"))


def test_every_setting_is_on_the_configuration_page():
    text = (ROOT / "docs/configuration.md").read_text(encoding="utf-8")
    names = set(settings.Settings.__struct_fields__) - {"config", "mode_is_given"}
    assert [
        name for name in names if f"`{name}`" not in text and f"`--{name.replace('_', '-')}`" not in text
    ] == []


def examples():
    for page in PAGES:
        for token in tokens(page):
            if token.type == "fence" and token.info == "yaml":
                yield pytest.param(token.content, id=f"{page.name}:{token.map[0] + 1}")


@pytest.mark.parametrize("text", list(examples()))
def test_a_yaml_example_loads(text, tmp_path):
    text = text.replace("ed25519:...", PUBLIC_KEY)
    if isinstance(yaml.safe_load(text), list):
        text = f"processors:\n{text}"
    file = tmp_path / "example.yaml"
    file.write_text(text, encoding="utf-8")
    is_config = set(yaml.safe_load(text)) & set(settings.Settings.__struct_fields__)
    assert (settings.load if is_config else policy.load)(file)


def unknown_words(line):
    command, context = main, click.Context(main)
    for word in shlex.split(line, comments=True)[1:]:
        options = {name for option in command.get_params(context) for name in option.opts}
        if word in ("--", "|", ">"):
            break
        if word.startswith("--") and word.partition("=")[0] not in options:
            yield word
        elif isinstance(command, click.Group) and word.isalpha():
            command = command.get_command(context, word)
            if not command:
                yield word
                break


@each_page
def test_commands_and_their_options_exist(page):
    code = [
        token.content
        for token in tokens(page)
        if token.type == "code_inline" or token.info in ("sh", "console")
    ]
    lines = [line for text in code for line in re.findall(r"(?m)^(?:\$ )?(callgate [^\\\n]*)", text)]
    assert [(line, word) for line in lines for word in unknown_words(line)] == []
