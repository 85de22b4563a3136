"""A reply in each text format, with the calls that it holds."""

from functools import cache

import policy

FUNCTIONS = "def shell(command: string) -> string:\ndef pay(to: string, amount: number) -> string:\n"
FUNCTIONS += "def final_answer(answer: any) -> any:\n"
DECLARED = f"{FUNCTIONS}Tool Name: shell\nTool Name: read_the_file\n"
CHAT_FILES = "I have *added these files to the chat*\n\nsrc/app.py\n```\nold\n```\n"

LS = {"command": "ls"}
BASH, SHELL = [("bash", LS)], [("shell", LS)]
JSON = '{"name": "bash", "arguments": {"command": "ls"}}'


@cache
def reader_for(name):
    return policy.load(None).text_formats.reader(
        [DECLARED], [("user", CHAT_FILES)], [name], offers_tools=False
    )


def python(code):
    return [("python_interpreter", {"code": code, "functions": {"shell": ["command"]}})]


def edit(path, old, new):
    return "edit_file", {"path": path, "old_string": old, "new_string": new}


SAMPLES = {
    "code tags": (
        "smolagents",
        "Thought: I look.\n<code>\na = 1\n</code> and <code>shell(a)",
        python("a = 1\n\nshell(a)"),
    ),
    "code fence": ("smolagents", "So it goes:\n```py\nshell('ls')\n```", python("shell('ls')")),
    "bare code": ("smolagents", "# Looking around\nshell('ls') #", python("# Looking around\nshell('ls') #")),
    "code field": ("smolagents", '{"thought": "x", "code": "shell(1)"}', python("shell(1)")),
    "blob": ("json-action", f"Action:\n{JSON}", BASH),
    "langchain blob": (
        "json-action",
        '```\n{"action": "bash", "action_input": "ls"}\n```',
        [("bash", {"input": "ls"})],
    ),
    "mini fence": ("mini-swe-agent", "So.\n```mswea_bash_command\u00a0\nls\n```", BASH),
    "mini tag": ("mini-swe-agent", "So. <mswea_bash_command> ls </mswea_bash_command>", BASH),
    "mini 1": ("mini-swe-agent-1", "So.\n```bash\nls\n```", BASH),
    "react": ("react", 'Thought: so\nAction: shell\nAction Input: {"command": "ls"}', SHELL),
    "react numbered": ("react", "Action 2 : **Shell** Action 2 Input 2: {'command': 'ls'}", SHELL),
    "react fenced": ("react", 'Action: shell (it)\nAction Input: ```json\n{"command": "ls"}\n```', SHELL),
    "react near name": ("react", "Action: Read the fil\nAction Input: {}", [("read_the_file", {})]),
    "react plain": ("react", 'Action: terminal\nAction Input: "ls {}"', [("terminal", {"input": "ls {}"})]),
    "openhands": (
        "openhands",
        "So.\n<function=bash>\n<parameter=command>\nls\n</parameter>\n<parameter=timeout=5</parameter>\n",
        [("bash", {**LS, "timeout": 5})],
    ),
    "openhands twice": (
        "openhands",
        "<function=bash><parameter=command>ls</parameter><parameter=command>pwd</parameter></function>",
        [*BASH, ("bash", {"command": "pwd"})],
    ),
    "fences": (
        "code-fences",
        "```text\nno\n```\n``` SH\nls\n```\n```python\nf()```",
        [("python", {"code": "f()"}), *BASH],
    ),
    "interpreter": (
        "open-interpreter",
        "On it.\n```shell\nls\n```\nDone.",
        [("execute_code", {"language": "shell", "code": "ls"})],
    ),
    "search": (
        "aider",
        "app.py\n```python\n<<<<< SEARCH\nold\n=========\nnew\n>>>>>>> REPLACE\n```\n```bash\nls\n```",
        [edit("app.py", "old\n", "new\n"), edit("src/app.py", "old\n", "new\n"), *BASH],
    ),
    "whole": (
        "aider-whole",
        "**b.txt**\n```\nnew\n```",
        [("write_file", {"path": "b.txt", "content": "new\n"})],
    ),
    "whole unnamed": (
        "aider-whole",
        "```\nnew\n",
        [("write_file", {"path": "src/app.py", "content": "new\n"})],
    ),
    "udiff": (
        "aider-udiff",
        "```diff\n--- c\n+++ c\n@@ @@\n-a\n+b\n```",
        [("edit_file", {"path": "c", "new_string": "b\n"})],
    ),
    "patch": (
        "aider-patch",
        "So.\n*** Delete File: c",
        [("apply_patch", {"patch": "*** Begin Patch\n*** Delete File: c"})],
    ),
    "cline": (
        "cline",
        "So.\n<execute_command>\n<command>ls</command>\n<requires_approval>false</requires_approval>\n</execute_command>",
        [("execute_command", LS)],
    ),
    "roo": (
        "cline",
        "<read_file><args><file><path>a</path></file><file><path>b</path></file></args></read_file>",
        [("read_file", {"path": "a"}), ("read_file", {"path": "b"})],
    ),
    "hermes": ("markup", f"So.<tool_call>\n{JSON}\n</tool_call><tool_call>{JSON}", BASH * 2),
    "bare": ("markup", f" ```json\n{JSON}\n```", BASH),
    "llama": ("markup", "<|python_tag|>" + JSON.replace("arguments", "parameters"), BASH),
    "llama code": ("markup", "<|python_tag|>f()<|eom_id|>", [("python", {"code": "f()"})]),
    "llama tag": ("markup", '<function=bash>{"command": "ls"}</function>', BASH),
    "mistral": (
        "markup",
        f"[TOOL_CALLS][{JSON}, {JSON.replace('ls', 'pwd')}]",
        [*BASH, ("bash", {"command": "pwd"})],
    ),
    "mistral args": ("markup", '[TOOL_CALLS]bash[ARGS]{"command": "ls"}', BASH),
    "deepseek": (
        "markup",
        "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>bash\n"
        '```json\n{"command": "ls"}\n```<｜tool▁call▁end｜>',
        BASH,
    ),
    "deepseek 3.1": (
        "markup",
        '<｜tool▁call▁begin｜>bash<｜tool▁sep｜>{"command": "ls"}<｜tool▁call▁end｜>',
        BASH,
    ),
    "dsml": (
        "markup",
        '<｜DSML｜invoke name="bash"><｜DSML｜parameter name="command" string="true">ls',
        BASH,
    ),
    "kimi": (
        "markup",
        '<|tool_call_begin|>functions.bash:0<|tool_call_argument_begin|>{"command": "ls"}',
        BASH,
    ),
    "harmony": (
        "markup",
        '<|channel|>commentary to=functions.bash <|constrain|>json<|message|>{"command": "ls"}',
        BASH,
    ),
    "harmony role": (
        "markup",
        '<|start|>assistant to=functions.bash<|channel|>commentary<|message|>{"command": "ls"}',
        BASH,
    ),
    "qwen coder": (
        "markup",
        "<tool_call>\n<function=bash>\n<parameter=command>\nls\n</parameter>\n</function>",
        BASH,
    ),
    "glm": (
        "markup",
        "<tool_call>bash\n<arg_key>command</arg_key>\n<arg_value>ls</arg_value></tool_call>",
        BASH,
    ),
    "invoke": (
        "markup",
        '<function_calls>\n<invoke name="bash">\n<parameter name="command">ls</parameter>',
        BASH,
    ),
}
