"""The fuzz targets, briefly and without atheris."""

import random

import pytest

from tests.fuzz.dice import spliced
from tests.fuzz.targets import NAMES, target


@pytest.mark.parametrize("name", NAMES)
def test_a_target_survives_its_seeds_spliced_together(name, tmp_path):
    rng = random.Random(name)
    with target(name, tmp_path) as (run, seeds):
        for _ in range(600):
            run(spliced(rng, seeds))
