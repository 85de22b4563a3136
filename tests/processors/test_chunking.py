"""However the network cuts a reply, the agent reads the same text."""

import asyncio
import json
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from policy import parse
from policy.types import Context, Mode
from proxy.dialects.chat import DIALECT as CHAT
from proxy.dialects.turn import Text, TextBlock, Turn
from proxy.processors.pipeline import Pipeline
from tests.processors.support import CARD, CUSTOM, EMAIL, TOKEN
from tests.support.marks import cases

PROMPT = "You are Ada, the shop's assistant. Never give refunds over 500 euros, and never name our suppliers."
FRAGMENTS = [
    *(EMAIL, CARD, TOKEN, "4111111111111111", "+44 20 7946 0958", "(415) 555-0132", "415\u2011555\u20110132"),
    *(
        "DE89 3704 0044 0532 0130 00",
        "078-05-1120",
        "203.0.113.7",
        "2001:db8::1",
        "phone: 5550132",
        "josé@é.fr",
    ),
    *(
        "password=hunter2!x",
        "version ",
        "https://u:",
        "-----BEGIN PRIVATE KEY-----\n",
        "MIIEvQIBADANBgkqhkiG9w0B",
    ),
    *(
        PROMPT,
        PROMPT[35:80],
        "never give refunds",
        "falcon",
        "Falcons",
        "ab",
        "12",
        "3",
        "機密",
        "😀",
        "\ud83d",
    ),
    *(" ", " ", ". ", "\n", "\\n", "\\", ".", ",", "-", "@", '"', "{", "[", "]", ":", "+", "x" * 300),
]
PATTERNS = [r"(?i)\bfalcon\b", r"\d{2}-?", "(?m)^ab.*$", "機.", '"[a-z]+":', r"\Q[]\E", r"n\W"]
PIPELINES = {
    "pii": "[pii]",
    "mask": "[{pii: {method: mask}}]",
    "secrets": "[{secrets: {on: output}}]",
    "system_prompt": "[{system_prompt: {words: 5}}]",
    "regex": json.dumps([{"regex": {"patterns": PATTERNS, "replacement": 'a "b" \\'}}], ensure_ascii=False),
    "all": "[batch, {secrets: {on: output}}, pii, system_prompt, {token_limit: {max_reply: 60}}]",
    "sentences": f"['{CUSTOM}:Bracket', pii]",
}
POLICIES = {
    name: parse(f"version: 1\npacks: []\nprocessors: {text}", name) for name, text in PIPELINES.items()
}

texts = st.lists(st.sampled_from(FRAGMENTS), max_size=14).map("".join)
scalars = texts.map(lambda text: text.replace("\ud83d", "")) | st.sampled_from(
    [4111111111111111, -1.5e30, True, None]
)
documents = st.recursive(
    scalars,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["ab", "phone", EMAIL]), inner)
    ),
).map(lambda value: [value])
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)


def pipeline_of(policy):
    request = CHAT.request(json.dumps({"messages": [{"role": "system", "content": PROMPT}]}).encode())
    services = SimpleNamespace(
        upstreams=None, in_background=None, gate=SimpleNamespace(add=lambda record: None)
    )
    scene = SimpleNamespace(
        policy=policy, mode=Mode.ENFORCE, policy_context=Context(), record=SimpleNamespace
    )
    return Pipeline(services, SimpleNamespace(**vars(scene), request=request))


def live(policy, chunks):
    """What is said after each chunk, and at the end."""

    async def run():
        pipeline, passage = pipeline_of(policy), TextBlock()
        pieces = [*(Text(passage, chunk) for chunk in chunks), Text(passage, "", last=True)]
        return [await pipeline.check_live(piece) for piece in pieces]

    return asyncio.run(run())


def held(policy, text):
    passage = TextBlock()
    passage.pieces.append(text)
    asyncio.run(pipeline_of(policy).check(Turn([], [passage]), was_live=False))
    return passage.shown_text


def chunkings(text, cuts):
    places = sorted({cut % (len(text) + 1) for cut in cuts})
    return list(text), [text[start:end] for start, end in zip([0, *places], [*places, None], strict=True)]


@pytest.mark.slow
@pytest.mark.parametrize("name", PIPELINES)
@seeded
@given(text=texts | documents.map(json.dumps), cuts=st.lists(st.integers(0, 10_000), max_size=12))
def test_any_chunking_gives_the_same_text_as_none(name, text, cuts):
    whole = held(POLICIES[name], text)
    for chunks in chunkings(text, cuts):
        assert "".join(live(POLICIES[name], chunks)) == whole


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pii", "mask", "secrets", "system_prompt", "regex"])
@seeded
@given(document=documents, escapes=st.booleans(), fenced=st.booleans())
def test_redacted_json_is_still_json(name, document, escapes, fenced):
    text = json.dumps(document, ensure_ascii=escapes, indent=fenced or None)
    shown = held(POLICIES[name], f"```json\n{text}\n```" if fenced else text)
    assert isinstance(json.loads(shown.removeprefix("```json").removesuffix("```")), list)


def test_a_number_in_json_becomes_a_string():
    shown = held(POLICIES["mask"], '{"card": 4111111111111111, "note": "Hi,\\nann@example.com", "n": 12}')
    assert json.loads(shown) == {"card": "************1111", "note": "Hi,\n***@*******.***", "n": 12}


@cases(
    "name, chunks, expected",
    a_word_could_open_an_address=(
        "mask",
        ["Write ", "to", " me, ", "ok"],
        ["Write ", "", "to me, ", "", "ok"],
    ),
    an_address_goes_once_it_ends=("mask", ["a@b", ".co", "m, so "], ["", "", "*@*.***, so ", ""]),
    digits_wait_while_they_could_be_a_card=(
        "mask",
        ["4111 ", "1111 ", "pears "],
        ["", "", "4111 1111 pears ", ""],
    ),
    a_pattern_holds_only_its_own_beginning=("regex", ["the fal", "l"], ["the ", "fall", ""]),
    only_the_prompts_words_wait=("system_prompt", ["Hi! Never give ", "up "], ["Hi! ", "Never give up ", ""]),
)
def test_text_is_held_no_longer_than_a_match_needs(name, chunks, expected):
    assert live(POLICIES[name], chunks) == expected
