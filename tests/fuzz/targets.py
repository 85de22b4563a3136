"""Each fuzz target by name: a function of bytes, and the seeds that it starts from."""

import random
from contextlib import contextmanager
from functools import partial

from tests.fuzz import exchanges, texts
from tests.fuzz.dice import Dice
from tests.fuzz.samples import PATHS

EXCHANGES = {"replies": exchanges.replies, "requests": exchanges.requests}
NAMES = ["events", "json_streams", "frames", "calls", "text-calls", "yaml", *EXCHANGES]


@contextmanager
def target(name, folder):
    if name == "events":
        yield texts.event_stream, texts.stream_seeds()
    elif name == "json_streams":
        yield texts.json_stream, texts.json_stream_seeds()
    elif name == "frames":
        yield texts.aws_frames, texts.frame_seeds()
    elif name == "calls":
        yield texts.tool_call, texts.call_seeds()
    elif name == "text-calls":
        yield texts.text_calls, texts.text_call_seeds()
    elif name == "yaml":
        yield partial(texts.yaml_file, folder), texts.yaml_seeds()
    else:
        with exchanges.Bench(folder) as bench:

            def run(data):
                dice = Dice(data)
                EXCHANGES[name](bench, dice.pick(list(PATHS)), dice)

            yield run, [random.Random(seed).randbytes(160) for seed in range(600)]
