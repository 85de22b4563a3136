"""Who wanted a call: the user, or text that a tool brought in. docs/provenance.md gives the method.

`effects` tells from a step alone whether it is consequential, and where it would send something. Only then is
the history read: `index` sorts it into the user's words and results, `sources` splits a result into whole
fields (`formats`) and prose, and `conversation` looks values up in those.
 `Tracer` answers the rules' questions. Start with `tracer`.
"""
