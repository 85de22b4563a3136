"""Guards on what goes into the model and what comes out. These three names are all that one needs.

`loading` builds a policy's processors, `pipeline` runs them over one request, and `stage` holds each to its
settings. The built-in ones are imported when a policy lists them.
"""

from proxy.processors.base import Abort, Processor
from proxy.processors.talk import Talk

__all__ = ["Abort", "Processor", "Talk"]
