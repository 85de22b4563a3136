"""Runs one fuzz target under atheris: python -m tests.fuzz NAME FOLDER [libFuzzer options]

FOLDER keeps the corpus and the findings. A finding's file in place of the options runs it again.
"""

import os
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from pkgutil import walk_packages

import atheris

COVERED = ["policy", "proxy.dialects", "proxy.ledger", "proxy.processors"]
DEFAULTS = ["-max_total_time=180", "-timeout=20", "-rss_limit_mb=1500"]


def main(name, folder, *options):
    with atheris.instrument_imports(include=["policy", "proxy"]):
        for package in map(import_module, COVERED):  # Some are otherwise imported on first use.
            for module in walk_packages(package.__path__, f"{package.__name__}."):
                import_module(module.name)
        from tests.fuzz.targets import target

    corpus = Path(folder, name)
    corpus.mkdir(parents=True, exist_ok=True)
    with target(name, Path(tempfile.mkdtemp(dir=folder))) as (run, seeds):
        for number, seed in enumerate(seeds):
            (corpus / f"seed-{number}").write_bytes(seed)
        inputs = [] if any(map(os.path.isfile, options)) else [str(corpus)]
        atheris.Setup([sys.argv[0], *DEFAULTS, f"-artifact_prefix={corpus}-", *options, *inputs], run)
        atheris.Fuzz()


main(*sys.argv[1:])
