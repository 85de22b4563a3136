"""The policy engine: `load(path).judge(call, context) -> Decision`. It is synchronous and knows no HTTP.

A `Call` becomes `Step`s, one for each thing that it would do (`calls`, `actions`). Each policy file
(`schema`) is compiled to a `Layer`, whose rules and limits are matched against the steps (`rules`,
`conditions`). `Policy` combines the findings into one `Decision`. Start with `types`, then `engine`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from policy.schema.yamlfile import ConfigError
from policy.types import Call, Charge, Context, Decision, History, Mode, Part, Profile, Subject, Verdict

if TYPE_CHECKING:
    from policy.engine import Policy, ProcessorEntry, load, parse
else:

    def __getattr__(name):
        """The engine loads parsers and tables, which code that needs only the types should not wait for."""
        if name in __all__:
            return getattr(import_module("policy.engine"), name)
        raise AttributeError(name)


__all__ = [
    "Call",
    "Charge",
    "ConfigError",
    "Context",
    "Decision",
    "History",
    "Mode",
    "Part",
    "Policy",
    "ProcessorEntry",
    "Profile",
    "Subject",
    "Verdict",
    "load",
    "parse",
]
