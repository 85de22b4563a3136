"""The fuzz targets, briefly and without atheris."""

import random

import pytest

from tests.fuzz.dice import spliced
from tests.fuzz.exchanges import on_the_wire
from tests.fuzz.oracle import check_reply
from tests.fuzz.samples import rendered
from tests.fuzz.targets import NAMES, target
from tests.support.apis import AGENTS
from tests.support.program import DENIED
from tests.support.script import shell


@pytest.mark.parametrize("name", NAMES)
def test_a_target_survives_its_seeds_spliced_together(name, tmp_path):
    rng = random.Random(name)
    with target(name, tmp_path) as (run, seeds):
        for _ in range(600):
            run(spliced(rng, seeds))


def test_the_oracle_sees_a_denied_call(api, stream):
    raw = on_the_wire(api, rendered(api, [shell(DENIED)], stream))
    if stream and api == "chat":  # The proxy sends each call whole.
        call = {"function": {"name": "bash", "arguments": {"command": DENIED}}}
        raw = on_the_wire(api, [{"choices": [{"delta": {"tool_calls": [call]}}]}])
    with pytest.raises(AssertionError, match="a denied call"):
        check_reply(api, 200, AGENTS[api].provider_side.stream_type if stream else "application/json", raw)
