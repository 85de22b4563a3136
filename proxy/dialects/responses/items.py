"""The kinds of Responses item: which are calls that the agent runs, how each is judged and answered."""

from typing import Literal

from policy.types import Call, Json
from proxy.common.jsontext import dumps, member, string
from proxy.dialects.reply import as_input, unique_id
from proxy.dialects.turn import PendingCall, read_arguments

ItemKind = Literal["call", "hosted", "plain", "unknown"]

# Each call that the agent runs: the tool's name where the item has none, and the keys that say what to do.
_CALLS: dict[str, tuple[str, tuple[str, ...]]] = {
    "function_call": ("", ("arguments",)),
    "custom_tool_call": ("", ("input",)),
    "mcp_approval_request": ("", ("arguments",)),
    "shell_call": ("shell", ("action",)),
    "local_shell_call": ("local_shell", ("action",)),
    "apply_patch_call": ("apply_patch", ("operation",)),
    "tool_search_call": ("tool_search", ("arguments",)),
    "computer_call": ("computer", ("action", "actions")),
    "video_read_call": ("video_read", ()),
    "video_metadata_call": ("video_metadata", ()),
    "openrouter:apply_patch": ("apply_patch", ("operation",)),
    "openrouter:bash": ("bash", ("arguments",)),
    "openrouter:shell": ("shell", ("action",)),
    "openrouter:text_editor": ("text_editor", ()),
}
_ANSWERED_AS = {
    "openrouter:apply_patch": "apply_patch_call",
    "openrouter:bash": "function_call",
    "openrouter:shell": "shell_call",
}
RESULT_ENDINGS = ("_output", "mcp_approval_response")
_BOOKKEEPING = frozenset({"type", "id", "call_id", "status", "execution", "caller", "created_by", "async"})
_HOSTED = {
    *("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call"),
    *("mcp_call", "mcp_list_tools", "clock_call", "program", "multi_agent_call"),
    *("x_search_call", "code_execution_call", "view_image_call", "view_x_video_call"),  # xAI's.
    *(
        f"openrouter:{tool}"
        for tool in (
            *("advisor", "browser_use", "code_interpreter", "datetime", "experimental__search_models"),
            *("file_search", "files", "fusion", "image_generation", "mcp", "memory", "subagent"),
            *("tool_search", "web_fetch", "web_search"),
        )
    ),
}
# OpenRouter runs a command itself or hands it to the agent. One that it ran comes with its outcome.
_OUTCOME_KEYS = ("container_id", "exitCode", "stdout", "stderr", "output", "error")
_INPUT_KEYS = {
    "message": frozenset({"type", "id", "role", "content", "phase", "status"}),
    "reasoning": frozenset({"type", "id", "summary", "content", "status", "format"}),
}
_PLAIN = {
    *("message", "reasoning", "reasoning_deadline", "compaction", "agent_message", "additional_tools"),
    *("mcp_approval_response", "current_time_reminder", "configuration_update"),
    *("context_compaction", "compaction_summary", "compaction_trigger", "openrouter:armor_blocked"),
}
# A computer call can only be answered with a screenshot. This is a PNG of one blank pixel.
_BLANK_SCREEN = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptV"
    "AAAACklEQVR4nGP4DwABAQEAsTj2FAAAAABJRU5ErkJggg=="
)


def item_kind(item: Json) -> ItemKind:
    kind = string(item.get("type")) or ("message" if "role" in item else "")
    if kind in _PLAIN or kind.endswith("_output"):
        return "plain"
    in_container = kind == "shell_call" and member(item.get("environment"), "type") == "container_reference"
    optional_site = kind not in _CALLS or kind.startswith(("tool_search", "video"))
    has_run = kind.startswith("openrouter:") and any(item.get(key) is not None for key in _OUTCOME_KEYS)
    if (
        kind in _HOSTED
        or in_container
        or (has_run and kind in _CALLS)
        or (optional_site and item.get("execution") == "server")
    ):
        return "hosted"
    return "call" if kind in _CALLS else "unknown"


def is_held(item: Json) -> bool:
    return item_kind(item) in ("call", "unknown")


def input_item(item: Json) -> Json:
    """An output item as a request may hold it. A call keeps unknown keys, in which servers sign it."""
    return as_input(item, _INPUT_KEYS.get(string(item.get("type")), item.keys() - {"created_by"}))


def call_id_of(item: Json) -> str:
    """What pairs a call with its result, read from either."""
    own = item.get("id") if item.get("type") in ("mcp_approval_request", "local_shell_call_output") else None
    return string(item.get("call_id") or item.get("approval_request_id") or own)


def item_ids(item: Json) -> list[str]:
    ids = (item.get("call_id"), item.get("id"), item.get("encrypted_content"))
    return [each for each in ids if each and isinstance(each, str)]


def is_result(item: Json) -> bool:
    kind = string(item.get("type"))
    return (
        kind.endswith(RESULT_ENDINGS)
        and kind not in ("program_output", "clock_call_output")
        and item.get("execution") != "server"
    )


def has_object_arguments(item: Json) -> bool:
    return item_kind(item) == "call" and not isinstance(item.get("arguments", item.get("input")), str)


def read_call(item: Json) -> tuple[Call, str]:
    """The call that an item makes, and why it cannot be judged, if so."""
    kind = string(item.get("type"))
    default_name, keys = _CALLS.get(kind, (kind.removesuffix("_call"), ()))
    name = default_name or string(item.get("name"))
    if kind == "custom_tool_call":
        text = item.get("input") or ""
        arguments, fault = ({"input": text}, "") if isinstance(text, str) else ({}, "its input is not text")
    elif kind == "openrouter:bash":  # An agent may read the command from either field.
        arguments, fault = read_arguments(item.get("arguments"))
        if (command := item.get("command")) and arguments.setdefault("command", command) != command:
            fault = "it names two different commands"
    elif len(keys) == 1:
        arguments, fault = read_arguments(item.get(keys[0]))
    else:
        arguments, fault = read_arguments(
            {k: item[k] for k in keys or item if k in item.keys() - _BOOKKEEPING}
        )
    if kind == "mcp_approval_request":
        name = f"mcp__{item.get('server_label')}__{name}"
    elif (namespace := string(item.get("namespace"))).startswith("mcp__"):
        name = f"{namespace.removesuffix('__')}__{name}"
    its_kind = item_kind(item)
    if its_kind == "unknown":
        fault = f"it is an item of type {kind!r}, which callgate does not know"
    elif not (name or fault):
        fault = "it names no tool"
    return Call(name or "unnamed", arguments, its_kind == "hosted"), fault


def pending_call_of(item: Json, taken_ids: set[str]) -> PendingCall:
    call, fault = read_call(item)
    call_id = unique_id(call_id_of(item), taken_ids, "call_")
    wire = {**item, "id" if item.get("type") == "mcp_approval_request" else "call_id": call_id}
    if item.get("type") in ("function_call", "mcp_approval_request"):
        wire["name"] = item.get("name") or "unnamed"
        if not (call.arguments and isinstance(item.get("arguments"), str)):
            wire["arguments"] = dumps(call.arguments).decode()
    return PendingCall(call_id, call, wire, fault)


def as_judged(pending: PendingCall) -> Json:
    """The item that the agent gets."""
    wire, arguments = pending.wire, pending.call.arguments
    if not pending.original:
        return wire
    keys = _CALLS[wire["type"]][1]
    if wire["type"] == "openrouter:bash":
        return {**wire, "arguments": dumps(arguments).decode(), "command": arguments.get("command")}
    if len(keys) != 1 or keys == ("input",):
        return wire | arguments
    return {**wire, keys[0]: dumps(arguments).decode() if isinstance(wire[keys[0]], str) else arguments}


def error_items(call: Json, text: str) -> list[Json]:
    kind = string(call.get("type"))
    said = {"role": "user", "content": text}  # For the results that have no place for words.
    if kind not in _CALLS or kind == "openrouter:text_editor":
        return [said]
    kind = _ANSWERED_AS.get(kind, kind)
    if kind == "mcp_approval_request":
        return [
            {
                "type": "mcp_approval_response",
                "approval_request_id": call["id"],
                "approve": False,
                "reason": text,
            }
        ]
    result: Json = {"type": f"{kind}_output", "call_id": call["call_id"]}
    if member(call.get("caller"), "type") == "program":
        result["caller"] = call["caller"]
    match kind:
        case "computer_call":
            return [{**result, "output": {"type": "computer_screenshot", "image_url": _BLANK_SCREEN}}, said]
        case "tool_search_call":
            return [{**result, "type": "tool_search_output", "execution": "client", "tools": []}, said]
        case "shell_call":
            output = [{"stdout": "", "stderr": text, "outcome": {"type": "exit", "exit_code": 1}}]
            limit = member(call.get("action"), "max_output_length")
            return [{**result, "output": output, **({"max_output_length": limit} if limit else {})}]
        case "apply_patch_call":
            result["status"] = "failed"
        case "video_read_call":
            result |= {"execution": "client", "status": "completed"}
        case "video_metadata_call":
            result["execution"] = "client"
    return [{**result, "output": text}]
