"""Checks and rewrites the model's input and output text, and may tighten the verdict on a call.

To write a processor, subclass `Processor`, raise `Abort` to stop something, and use `Talk` for the request.

`loading` builds the processors that a policy lists. The denial loop knows only `pipeline.Pipeline`, which
does nothing if the policy lists none. It wraps each processor in a `stage.Stage`, which applies its timeout
and strategy, and runs the stages over the request (`inputs`) and the reply (`outputs`). `placeholders` maps
private values to stand-ins and back. The built-in processors are listed in `loading.BUILT_IN`.

Start with `base.Processor`, then `Pipeline`.
"""

from proxy.processors.base import Abort, Processor
from proxy.processors.talk import Talk

__all__ = ["Abort", "Processor", "Talk"]
