"""The short cuts for routine events must read a stream just as the general path does."""

import json
import random

import pytest

from proxy.dialects import CHAT

ALPHABET = ['"', "\\", "\n", "é", "😀", '","', '"}}]}}]}', '"arguments":"', "a", " ", "{", "}"]


def chunk(delta, **extra):
    event = {"id": "c", "object": "chat.completion.chunk", **extra, "choices": [{"index": 0, "delta": delta}]}
    return json.dumps(event, separators=(",", ":"), ensure_ascii=False).encode()


def fragment(text, index=0, **extra):
    return chunk({"tool_calls": [{"index": index, "function": {"arguments": text}}]}, **extra)


def opened(*names):
    reply = CHAT.reply(CHAT.request(b"{}"), streamed=True, live=True)
    reply.begin()
    calls = [{"index": at, "id": name, "function": {"name": name}} for at, name in enumerate(names)]
    list(reply.feed([chunk({"tool_calls": calls}), fragment("")]))
    return reply


@pytest.mark.parametrize("seed", range(50))
def test_a_read_of_pieces_gives_the_arguments_that_were_sent(seed):
    chance = random.Random(seed)
    arguments = {"text": "".join(chance.choices(ALPHABET, k=60))}
    text, size = json.dumps(arguments, ensure_ascii=False), chance.randint(1, 9)
    reply = opened("f")
    assert reply.hold_all([fragment(text[at : at + size]) for at in range(0, len(text), size)])
    [proposal] = reply.end().pending_calls
    assert (proposal.call.arguments, proposal.fault) == (arguments, "")


@pytest.mark.parametrize(
    "stranger",
    [fragment("x", index=1), fragment("x", obfuscation="ab"), chunk({"content": "x"}), b"[DONE]", b": ping"],
)
def test_a_read_with_any_other_event_is_left_to_the_general_path(stranger):
    reply = opened("f", "g")
    held = reply.held
    assert not reply.hold_all([fragment('{"a"'), fragment(":"), stranger, fragment("1"), fragment("}")])
    assert reply.held == held
