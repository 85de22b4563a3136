"""For tests that need more than Python."""

import os

import pytest


def need(thing, reason):
    """Returns `thing`. Without it, skips the test, or fails it in CI, where nothing may be skipped."""
    if not thing:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    return thing
