"""Gives each tool call its verdict: the policy's decision, then approvals and limits, then the log.

`gate.Gate.judge_turn` gets a finished `Turn` from the denial loop in `proxy.exchange`. For each `PendingCall`
a `decider.CallDecider` asks the policy in force. `Gate._settle` then applies earlier answers and limits.
A `ruling.Ruling` has each call's state, while all that need approval wait at once. Only then is a call logged
as released. One that must not run leaves with `PendingCall.error` set to a text from `denial_text`, which the
model gets as that call's result.

`context.RequestContext` holds the caller, policy and mode of one request. `workspace` finds the agent's
working directory, and `protocols` says what the gate needs from the layers above it.

Start with `Gate.judge`, then `Gate._settle`.
"""
