# The built-in text formats. Each must find at least what its agent's parser would run.

smolagents:
  taught_by: [[final_answer, "Thought:", <code>], [final_answer, "code sequence must be opened with"],
    [final_answer, "in the 'Code' attribute"]]
  declares: '(?m)^ *def (?P<tool>[\pL\pN_]+)\((?P<parameters>.*)\) -> '
  calls:
    - open: <code>
      close: </code>
      marks_in_prompt: "must be opened with '(?P<open>.+?)', and closed with '(?P<close>.+?)'"
      <<: &python {tool: python_interpreter, body: python, argument: code, blocks: joined}
    - {open: "```py", header: "(?:thon)?", close: "\n```", <<: *python}
    - {open: "", at_start: true, <<: *python}
  stops: ["Observation:", "Calling tools:"]
  json_field: code
  result: "Error:\n{error}"
  output_starts: ["Observation:\n", "Call id: ", "Error:\n"]

# smolagents' ToolCallingAgent falls back on this, and LangChain's JSON agents use it.
json-action:
  taught_by: [The tool call you write is an action, ['"action":', '"action_input":']]
  calls:
    - {open: "{", keeps_open: true, body: json, blocks: paired}
  result: "Observation: {error}"
  output_starts: ["Observation:", "Call id: ", "TOOL RESPONSE:"]

mini-swe-agent:
  taught_by: ["```mswea_bash_command", <mswea_bash_command>]
  calls:
    - {open: "```mswea_bash_command", header: '\s*\n', close: "\n```", tool: bash}
    - {open: <mswea_bash_command>, close: </mswea_bash_command>, tool: bash}
  result: &returncode "<returncode>1</returncode>\n<output>\n{error}\n</output>"
  output_starts: [<returncode>, <exception>]

mini-swe-agent-1:
  taught_by: [[exactly ONE bash code block, "```bash"]]
  calls:
    - {open: "```bash", header: '\s*\n', close: "\n```", tool: bash}
  result: *returncode
  output_starts: [<returncode>]

# CrewAI, LlamaIndex and LangChain.
react:
  taught_by: [["Thought:", "Action:", "Action Input:"]]
  declares: '(?m)^(?:> )?Tool Name: (?P<tool>.+)'
  calls:
    - open: Action
      header: '(?s)\s*\d*\s*:\s*(?P<tool>.*?)\s*Action\s*\d*\s*Input\s*\d*\s*:'
      body: action-input
  stops: ["\nObservation"]
  result: "Observation: {error}"
  result_mark: "\nObservation:"
  output_starts: ["Observation:"]

openhands:
  taught_by: [[<function=, <parameter=]]
  wrappers: <tool_call>
  calls:
    - &function-tags
      open: <function=
      header: '(?P<tool>[^>]+)>'
      close: </function>
      body: elements
      element: '<parameter=(?:(\w+)=|([^>]+)>)'
      element_close: </parameter>
  result: "EXECUTION RESULT of [{tool}]:\n{error}"
  output_starts: ["EXECUTION RESULT of ["]

# AutoGen, AG2 and Magentic-One.
code-fences:
  taught_by: [code blocks for execution, [coding block, for the user to execute]]
  calls:
    - {open: "```", header: '(?i)\s*(?:python[\d.]*|py)[ \t\r]*\n', close: "```", tool: python, argument: code}
    - {open: "```", header: '(?i)\s*(?:sh|bash|shell|zsh)[ \t\r]*\n', close: "```", tool: bash}
    - {open: "```", header: '(?i)\s*(?:pwsh|powershell|ps1)[ \t\r]*\n', close: "```", tool: powershell}
    - {open: "```", header: '(?i)\s*(?:javascript|js)[ \t\r]*\n', close: "```", tool: javascript, argument: code}
  result: "The script did not run. Its output was:\n{error}"
  output_starts: [The script ran, "exitcode: "]

open-interpreter:
  taught_by: ["To execute code on the user's machine, write a markdown code block",
    writes markdown code snippets to answer the user's request]
  calls:
    - {open: "```", header: '[^\pL\n]*(?P<language>\pL*)[^\n]*\n', close: "```", tool: execute_code,
       argument: code, blocks: paired}
  result: "Code output: {error}"
  output_starts: ["Code output: ", I executed that code.]

aider:
  taught_by: [&block-rules "# *SEARCH/REPLACE block* Rules:"]
  reminder: *block-rules
  wrappers: &fences ["```", <source>, <code>, <pre>, <codeblock>, <sourcecode>]
  calls:
    - {open: ["<<<<<", "```"], body: search-replace}
  <<: &aider
    continues: true
    result: "Nothing in your last reply was applied.\n{error}"
    output_starts: [I have *added these files to the chat*, Here are summaries of some files,
      Here are some READ ONLY files, "I ran this command:", Here is the content of]

aider-whole:
  taught_by: [&whole-rules To suggest changes to a file you MUST return the entire content]
  reminder: *whole-rules
  calls:
    - {open: *fences, body: whole-file}
    - {open: [</source>, </code>, </pre>, </codeblock>, </sourcecode>], body: whole-file}
  <<: *aider

aider-udiff:
  taught_by: [["# File editing rules:", Return edits similar to unified diffs]]
  reminder: "# File editing rules:"
  calls:
    - {open: "```diff", body: diff}
  <<: *aider

aider-patch:
  taught_by: [&patch-rules "# V4A Diff Format Rules:"]
  reminder: *patch-rules
  calls:
    - {open: "*** ", body: patch}
  <<: *aider

# Cline, Roo Code and Kilo Code, before they had native calls.
cline:
  taught_by: [[XML-style tags, <attempt_completion>], [<execute_command>, <attempt_completion>]]
  calls:
    - open: "<{tool}>"
      close: "</{tool}>"
      tool: [execute_command, read_file, write_to_file, replace_in_file, apply_diff, insert_content,
        search_and_replace, edit_file, delete_file, search_files, list_files, list_code_definition_names,
        codebase_search, browser_action, web_fetch, use_mcp_tool, access_mcp_resource, new_task, new_rule,
        switch_mode, run_slash_command, generate_image, attempt_completion]
      body: elements
      element: "<(command|cwd|path|target_file|content|code_edit|diff|search|replace|regex|file_pattern|recursive|\
        query|action|url|uri|text|prompt|server_name|tool_name|arguments|message|mode|mode_slug)>"
      element_close: "</{key}>"
  result: "[{tool}] Result:\nThe tool execution failed with the following error:\n<error>\n{error}\n</error>"

# What models write for a call, when their server does not turn it into one.
markup:
  with_tools: true
  taught_by: [[<tools>, <tool_call>], [<function_calls>, <invoke name=], [<function=, </function>, JSON]]
  wrappers: [<function_calls>, <minimax:tool_call>, <seed:tool_call>, <｜tool▁calls▁begin｜>,
    <｜DSML｜function_calls>, <|tool_calls_section_begin|>, <|start|>assistant]
  calls:
    # Hermes and Qwen, Granite and Phi, Llama, Mistral, LM Studio, Cohere.
    - {open: <tool_call>, header: &json '\s*(?:```\w*\s*)?(?P<body>)[{\[]', close: </tool_call>, body: json}
    - {open: <function_call>, header: *json, close: </function_call>, body: json}
    - {open: [<|tool_call|>, <|tool_calls|>, <|python_tag|>], header: *json, close: "<|", body: json}
    - {open: "[TOOL_CALLS]", header: *json, close: "[TOOL_CALLS]", body: json}
    - {open: "[TOOL_REQUEST]", header: *json, close: "[END_TOOL_REQUEST]", body: json}
    - {open: <|START_ACTION|>, header: *json, close: <|END_ACTION|>, body: json}
    - open: ['{"name":', '[{"name":', '{"type":"function"', '```json{"name":', '```json[{"name":', '```{"name":',
        '{"arguments":', '{"parameters":']
      at_start: true
      body: json
    - {open: <|python_tag|>, header: '\s*(?P<body>)[^\s{\[]', close: "<|", tool: python, argument: code}
    - {open: <function=, header: '(?P<tool>[^>]+)>\s*(?P<body>)\{', close: </function>, body: json}
    - open: "[TOOL_CALLS]"
      header: '\s*(?P<tool>[\w.-]+)(?:\[CALL_ID\]\w*)?(?:\[ARGS\])?\s*(?P<body>)\{'
      close: "[TOOL_CALLS]"
      body: json
    # DeepSeek, Kimi, and gpt-oss's harmony.
    - open: <｜tool▁call▁begin｜>
      header: '\s*(?:function<｜tool▁sep｜>)?(?P<tool>[\w.-]+)(?:<｜tool▁sep｜>)?\s*(?:```\w*\s*)?(?P<body>)\{'
      close: <｜tool▁call▁end｜>
      body: json
    - open: <|tool_call_begin|>
      header: '\s*(?:functions\.)?(?P<tool>[\w.-]+)(?::\d+)?\s*<\|tool_call_argument_begin\|>'
      close: <|tool_call_end|>
      body: json
    - open: [<|channel|>, <|start|>assistant]
      header: '\w* ?to=(?:functions\.)?(?P<tool>[\w.-]+)[^{]{0,80}<\|message\|>'
      close: "<|call|>"
      body: json
    # Qwen Coder, GLM, and Claude's and MiniMax's invoke.
    - {<<: *function-tags, header: '(?P<tool>[\w.:-]+)>\s*(?P<body>)(?:<parameter=|</function>)'}
    - open: <tool_call>
      header: '\s*(?P<tool>[\w.-]+)\s*(?P<body>)(?:<arg_key>|</tool_call>)'
      close: </tool_call>
      body: elements
      element: '<arg_key>([^<]*)</arg_key>\s*<arg_value>'
      element_close: </arg_value>
    - open: <invoke name=
      header: &quoted-name '["'']?(?P<tool>[^"''>]+)["'']?\s*>'
      close: </invoke>
      body: elements
      element: '<parameter name=["'']?([^"''>]+)[^>]*>'
      element_close: </parameter>
    - open: <｜DSML｜invoke name=
      header: *quoted-name
      close: </｜DSML｜invoke>
      body: elements
      element: '<｜DSML｜parameter name="([^"]+)"[^>]*>'
      element_close: </｜DSML｜parameter>
  result: "<tool_response>\n{error}\n</tool_response>"
  output_starts: [<tool_response>, <function_results>]
