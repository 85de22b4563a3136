"""Gives replies to an agent's own parser: `parsers.py NAME IN OUT`. Nothing that it finds is run."""

import ast
import json
import signal
import sys
from pathlib import Path
from types import SimpleNamespace


def smolagents(tags=("<code>", "</code>")):
    from smolagents.utils import parse_code_blobs

    def parse(text):
        code = parse_code_blobs(text if text.strip().endswith(tags[1]) else text + tags[1], tags)
        calls = [node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Call)]
        return [ast.literal_eval(call.args[0]) for call in calls if getattr(call.func, "id", "") == "shell"]

    return parse


def smolagents_markdown():
    return smolagents(("```python", "```"))


def smolagents_json():
    from smolagents.models import get_tool_call_from_text

    def commands(text):
        function = get_tool_call_from_text(text, "name", "arguments").function
        return [function.arguments["command"]] if function.name == "shell" else []

    return commands


def mini_swe_agent():
    from minisweagent.models.litellm_textbased_model import LitellmTextbasedModelConfig
    from minisweagent.models.utils.actions_text import parse_regex_actions

    pattern = LitellmTextbasedModelConfig(model_name="any").action_regex
    return lambda text: [
        parse_regex_actions(text, action_regex=pattern, format_error_template="")[0]["command"]
    ]


def crewai():
    from crewai.agents.parser import parse
    from crewai.tools.tool_usage import ToolUsage

    usage = SimpleNamespace(tools=[SimpleNamespace(name="shell")], agent=None, task=None)

    def commands(text):
        action = parse(text)
        ToolUsage._select_tool(usage, action.tool)
        return [ToolUsage._validate_tool_input(usage, action.tool_input)["command"]]

    return commands


def llama_index():
    from llama_index.core.agent.react.output_parser import ReActOutputParser

    def commands(text):
        step = ReActOutputParser().parse(text)
        return [step.action_input["command"]] if step.action == "shell" else []

    return commands


def autogen():
    from autogen_agentchat.agents import CodeExecutorAgent

    agent = SimpleNamespace(_supported_languages_regex="python|sh")
    return lambda text: [each.code for each in CodeExecutorAgent._extract_markdown_code_blocks(agent, text)]


def openhands():
    from openhands.sdk.llm.mixins.fn_call_converter import convert_non_fncall_messages_to_fncall_messages

    schema = {"type": "object", "properties": {"command": {"type": "string"}, "timeout": {"type": "integer"}}}
    tools = [{"type": "function", "function": {"name": "terminal", "parameters": schema}}]

    def commands(text):
        (message,) = convert_non_fncall_messages_to_fncall_messages(
            [{"role": "assistant", "content": text}], tools
        )
        return [json.loads(call["function"]["arguments"])["command"] for call in message["tool_calls"]]

    return commands


def aider():
    from aider.coders.editblock_coder import find_original_update_blocks

    return lambda text: [
        edit[0] or edit[1] for edit in find_original_update_blocks(text, valid_fnames=["src/app.py"])
    ]


def aider_whole():
    from aider.coders.wholefile_coder import WholeFileCoder

    def paths(text):
        coder = SimpleNamespace(
            get_multi_response_content_in_progress=lambda: text,
            get_inchat_relative_files=lambda: ["src/app.py"],
            abs_root_path=str,
            fence=("```", "```"),
        )
        return [path for path, _, _ in WholeFileCoder.get_edits(coder)]

    return paths


def aider_udiff():
    from aider.coders.udiff_coder import find_diffs

    return lambda text: [path for path, _ in find_diffs(text) if path]


def attempt(parse, text):
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.2)  # LlamaIndex's parser never ends on some replies.
    try:
        return [each for each in parse(text) if isinstance(each, str) and each.strip()]
    except (Exception, KeyboardInterrupt):  # noqa: BLE001  Whatever it is, the agent runs nothing.
        return []
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


signal.signal(signal.SIGVTALRM, signal.default_int_handler)
parser = globals()[sys.argv[1]]()
Path(sys.argv[3]).write_text(
    json.dumps([attempt(parser, text) for text in json.loads(Path(sys.argv[2]).read_text())])
)
