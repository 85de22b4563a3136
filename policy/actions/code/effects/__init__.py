"""One function for each key of `data/libraries.yaml`. Each is given at least one argument."""

from policy.actions.code.effects import files, network, processes, text

EFFECTS = {**files.EFFECTS, **network.EFFECTS, **processes.EFFECTS, **text.EFFECTS}
