from policy import Call, Context, load
from policy.actions import analyze

WORKSPACE = "/home/dev/project"
DEFAULT = load(None)


def as_call(call):
    """A shell line, or a pair of a tool's name and its arguments."""
    return Call("bash", {"command": call}) if isinstance(call, str) else Call(*call)


def steps_of(call, workspace=WORKSPACE, **more):
    return analyze(as_call(call), Context(workspace=workspace), **more)


def gathered(call, field, **more):
    return [value for step in steps_of(call, **more) for value in getattr(step, field)]


def decision_for(call, **context):
    return DEFAULT.judge(as_call(call), Context(**{"workspace": WORKSPACE, **context}))


def rule_for(call, **context):
    """The id of the default rule that stops a call, or nothing."""
    return decision_for(call, **context).rule
