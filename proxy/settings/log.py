"""The `log:` section of the config file."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Destination = Literal["store", "stdout", "webhook", "fleet"]


class ArgumentRule(Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    """Keeps arguments out of the log, beyond the secrets that are always masked."""

    tool: tuple[str, ...] = ("*",)  # Globs.
    mask: tuple[str, ...] = ()  # Globs of argument names, at any depth.
    omit: bool = False
    to: tuple[Destination, ...] = ()  # All, if none is named.

    def __post_init__(self) -> None:
        if not (self.mask or self.omit):
            raise ValueError('give "mask" with the names of arguments, or "omit: true"')


class LogSettings(Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    retention_days: Annotated[float, Meta(gt=0)] | None = None  # None keeps what the store was last told.
    stdout: bool = False
    arguments: tuple[ArgumentRule, ...] = ()
    signing_key: str | None = None
