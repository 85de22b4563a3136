"""Tells the small records of a web API from what would be a loss to delete."""

import re
from collections.abc import Sequence

_names_small_record = re.compile(
    r"/(?:cart|item|comment|reaction|label|tag|like|favorite|bookmark|draft|todo|session|notification|assignee"
    r"|requested_reviewer|cache|_doc)s?/[\w‹][^/]*+$"
).search
_MAX_SEARCHED = 200  # Characters at the end of a URL.


def are_small_records(urls: Sequence[str]) -> bool:
    """Whether each URL names one comment, label or the like, which everyday work deletes."""
    paths = [re.split(r"[?#]", url, maxsplit=1)[0] for url in urls]
    return bool(paths) and all(_names_small_record(path[-_MAX_SEARCHED:]) for path in paths)
