"""One function for each key of `data/libraries.yaml`. Each is given at least one argument."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from policy.actions.code.effects import files, network, processes, text
from policy.actions.code.values import Options, Value

if TYPE_CHECKING:
    from policy.actions.code.library import Library

EFFECTS: dict[str, Callable[["Library", list[Value], Options], Value]] = {
    **files.EFFECTS,
    **network.EFFECTS,
    **processes.EFFECTS,
    **text.EFFECTS,
}
