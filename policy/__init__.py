"""The policy engine: `load(path).judge(call, context) -> Decision`. It is synchronous and knows no HTTP.

A call becomes steps (`steps`, `actions`). Each policy file is a `layer`, whose `rulebook` finds the rules
that match each step and whose `limits` say what the call would cost. `engine` weighs all that into one
decision. `language` is the file format, which `yamlfile` reads.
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
