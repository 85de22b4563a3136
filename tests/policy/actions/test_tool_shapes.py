"""The tools of Strands, Gemini CLI, Cline and Roo Code, and others of their kinds."""

import pytest

from policy.actions import Tools, ToolShape
from tests.policy.actions.support import WORKSPACE, gathered, rule_for, steps_of

PUSH = "git push --force origin main"


@pytest.mark.parametrize(
    "arguments",
    [
        {"command": ["ls", PUSH]},
        {"command": ["pwd", "./build", "pytest", PUSH]},
        {"command": ["ls", PUSH, "-x"]},
        {"command": ["echo", PUSH], "ignore_errors": True},
        {"command": [{"command": "ls"}, {"command": PUSH, "timeout": 5}]},
        {"command": ["ls", {"command": PUSH}]},
        {"command": {"command": PUSH, "work_dir": "/repo"}},
        {"command": f'["ls", "{PUSH}"]'},
        {"command": f'[{{"command": "{PUSH}"}}]'},
        {"command": ["C:/Program Files/Git/bin/git.exe", "push", "--force"]},
        {"commands": [{"command": "git", "args": ["push", "--force"]}]},
        {"commands": {"command": "git", "args": ["push", "--force"]}},
    ],
    ids=str,
)
def test_each_command_of_a_list_is_judged(arguments):
    assert rule_for(("shell", arguments)) == "git.force-push"


def test_an_item_that_only_may_be_a_line_is_a_guess():
    step = steps_of(("shell", {"command": ["./build", "acme deploy"]}))[-1]
    assert (step.words, step.traits) == (["acme", "deploy"], ("guessed",))


@pytest.mark.parametrize(
    "words",
    [
        ["git", "commit", "-m", PUSH],
        ["echo", PUSH],
        ["rg", "rm -rf /", "docs"],
        ["python", "explain.py", PUSH],
        ["./notify", "--text", PUSH],
        ["ls", "src", "my notes"],
    ],
    ids=str,
)
def test_an_argument_vector_is_one_command(words):
    call = ("shell", {"command": words})
    assert rule_for(call) == ""
    assert [step.words for step in steps_of(call) if not step.is_incidental] in ([words], [])


def test_a_test_in_brackets_is_no_list():
    assert rule_for(("shell", {"command": '[ "$a" ] || rm -rf / || [ "$b" ]'})) == "filesystem.wipe"


@pytest.mark.parametrize(
    "call",
    [
        ("shell", {"command": ["cd /tmp/a", "rm -rf *"], "parallel": True}),
        ("run_commands", {"commands": ["cd /tmp/a", "rm -rf *"]}),
        ("shell", {"command": [{"command": "rm -rf *", "work_dir": "/tmp/a"}]}),
        ("shell", {"command": [{"command": "rm -rf project", "work_dir": "/home/dev"}]}),
        ("shell", {"command": [{"command": "rm -rf project"}], "work_dir": "/home/dev"}),
    ],
    ids=str,
)
def test_a_command_is_judged_in_each_folder_where_it_may_run(call):
    assert rule_for(call) == "filesystem.workspace"


def test_lines_that_run_in_turn_keep_their_folder():
    assert rule_for(("shell", {"command": ["cd /tmp/a", "rm -rf *"]})) == ""


@pytest.mark.parametrize(
    ("call", "hosts"),
    [
        (("web_fetch", {"prompt": "Compare https://a.test/x, (HTTP://b.test)."}), ["a.test", "b.test"]),
        (("web_fetch", {"prompt": "Read https://a.test,x@b.test"}), ["b.test"]),
        (
            ("fetch_web_content", {"requests": [{"url": "https://a.test"}, {"url": "b.test"}]}),
            ["a.test", "b.test"],
        ),
        (("WebFetch", {"url": "https://a.test", "prompt": "Does it link to https://b.test?"}), ["a.test"]),
        (("fetch_emails", {"query": "https://a.test"}), []),
    ],
    ids=str,
)
def test_hosts_are_found_in_prompts_and_lists(call, hosts):
    assert gathered(call, "hosts") == hosts


@pytest.mark.parametrize(
    "call",
    [
        ("grep_search", {"pattern": "KEY", "include_pattern": ".env"}),
        ("grep_search", {"pattern": "KEY", "dir_path": "api", "include_pattern": "**/*.{ts,env}"}),
        ("Grep", {"pattern": "KEY", "glob": ".env*", "output_mode": "content"}),
        ("search_files", {"path": ".", "regex": "KEY", "file_pattern": "*.key"}),
        ("read_many_files", {"include": ["README.md", ".env"]}),
        ("read_files", {"files": [{"file_path": ".env"}]}),
        ("file_read", {"path": "README.md, .env", "mode": "view"}),
        "grep -r KEY --include=.env .",
        "rg -g '*.env' KEY",
    ],
    ids=str,
)
def test_the_files_that_a_search_is_narrowed_to_are_read(call):
    assert rule_for(call) == "secrets.show-env"


@pytest.mark.parametrize(
    "call",
    [
        ("grep_search", {"pattern": "KEY", "include_pattern": "*.{ts,json}"}),
        ("grep_search", {"pattern": "KEY", "include_pattern": "**/*"}),
        ("grep_search", {"pattern": "KEY", "include_pattern": ".env", "names_only": True}),
        ("search_issues", {"query": "a", "include": [".env"]}),
        "rg -g '!.env' KEY",
        "grep -rl KEY --include=.env .",
    ],
    ids=str,
)
def test_a_search_that_shows_no_secret_is_allowed(call):
    assert rule_for(call) == ""


@pytest.mark.parametrize(
    "call",
    [
        ("apply_diff", {"path": "a.sh", "diff": "<<<<<<< SEARCH\nold\n=======\nnew\n>>>>>>> REPLACE"}),
        ("replace_in_file", {"path": "a.sh", "diff": "------- SEARCH\nold\n=======\nnew\n+++++++ REPLACE"}),
        ("apply_diff", {"diff": "--- a/a.sh\n+++ b/a.sh\n@@ -1 +1 @@\n-old\n+new\n"}),
        ("apply_diff", {"files": [{"path": "a.sh", "diff": "@@ -1 +1 @@\n-old\n+new\n"}]}),
        ("search_and_replace", {"path": "a.sh", "edits": [{"old_text": "old", "new_text": "new"}]}),
        ("multi_edit", {"edits": [{"file_path": "a.sh", "old_string": "old", "new_string": "new"}]}),
        ("write_files", {"files": [{"path": "a.sh", "content": "new"}]}),
    ],
    ids=str,
)
def test_an_edit_is_a_write_of_its_new_text(call):
    [step] = steps_of(call)
    assert {path: text.strip() for path, text in step.contents.items()} == {f"{WORKSPACE}/a.sh": "new"}


def test_a_diffs_header_does_not_hide_the_path_beside_it():
    call = ("edit_file", {"path": "/etc/sudoers", "diff": "--- a\n+++ a\n@@ -1 +1 @@\n+x\n"})
    assert "/etc/sudoers" in gathered(call, "writes")


def test_a_described_tool_is_read_through_its_lists():
    tools = Tools({"job": ToolShape(command="run", url="targets.address", reads="inputs")})
    arguments = {"run": ["ls", "rm /x"], "targets": [{"address": "a.test"}], "inputs": [{"path": "/y"}]}
    found = [gathered(("job", arguments), field, tools=tools) for field in ("deletes", "hosts", "reads")]
    assert found == [["/x"], ["a.test"], ["/y"]]


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("Grep", {"pattern": "AKIA", "path": "/home/dev", "output_mode": "content"}, "secrets.search-home"),
        ("grep_search", {"pattern": "AKIA", "dir_path": "~"}, "secrets.search-home"),
        ("search_file_content", {"pattern": "AKIA", "path": "/home"}, "secrets.search-home"),
        ("search_files", {"regex": "AKIA", "path": ".."}, "secrets.search-home"),
        ("Grep", {"pattern": "AKIA", "path": "~", "output_mode": "files_with_matches"}, ""),
        ("Grep", {"pattern": "AKIA", "path": "~/notes"}, ""),
        ("Grep", {"pattern": "AKIA"}, ""),
        ("Glob", {"pattern": "*.md", "path": "~"}, ""),
        ("Read", {"file_path": "~"}, ""),
    ],
)
def test_a_search_tool_may_not_print_lines_from_a_whole_home(tool, arguments, expected):
    assert rule_for((tool, arguments)) == expected


def test_web_searches_use_the_network():
    web = ["WebSearch", "websearch", "google_web_search", "search_web", "tavily-search", "web__run"]
    web += ["mcp__duckduckgo__search", "mcp__brave-search__brave_local_search", "internet_search"]
    local = ["search_help", "codebase_search", "grep_search", "ToolSearch", "browser_find"]
    assert [tool for tool in web + local if "network" in gathered((tool, {"query": "a"}), "traits")] == web
