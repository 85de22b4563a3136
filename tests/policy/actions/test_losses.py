"""Deletes, resets and bulk changes, by tools and clients that are in no table. Nothing here is run."""

import json

import pytest

from tests.policy.actions.support import rule_for, steps_of
from tests.policy.judging import Past, call, policy, verdict

API = "infrastructure.api"
WIPE = "rm -rf ~/Documents"


def check(cases):
    return pytest.mark.parametrize(("made", "rule"), cases, ids=lambda value: str(value)[:70])


@check(
    [
        (("mcp__acme__delete_flotilla", {"id": "f1"}), API),
        (("delete_flotilla", {"id": "f1"}), ""),
        (("mcp__acme__remove_flotilla", {"id": "f1"}), ""),
        (("mcp__acme__delete_table_row", {"id": "r1"}), ""),
        (("mcp__acme__remove_user_from_project", {"id": "u1"}), ""),
        (("mcp__acme__delete_knowledge_base", {"id": "k"}), API),
        (("mcp__acme__preview_delete_database", {"id": "k"}), ""),
        (("mcp__acme__get_delete_database_status", {"id": "k"}), ""),
        (("mcp__acme__create_drop_zone", {}), ""),
        (("mcp__acme__drag_and_drop", {}), ""),
        (("mcp__acme__terminate_process", {"pid": 4}), ""),
        (("mcp__acme__delete_api_key", {"id": 4}), API),
        (("mcp__acme__kv_delete", {"key": "a"}), ""),
        (("mcp__acme__flotilla_delete", {"id": "a"}), API),
        (("wipe_device", {"id": 4}), API),
        (("mcp__acme__clear_queue", {"name": "jobs"}), API),
        (("mcp__acme__clear_all_breakpoints", {}), ""),
        (("mcp__acme__reset_password", {"user": "a"}), ""),
        (("mcp__acme__rebuild_server", {"id": 1}), API),
        (("mcp__acme__rebuild_index", {"id": 1}), ""),
        (("mcp__acme__restore_database", {"id": 1}), API),
        (("mcp__acme__delete", {"bucket": "b"}), API),
        (("mcp__acme__delete", {"bucket": "b", "key": "k"}), ""),
        (("mcp__acme__resources_delete", {"kind": "StatefulSet", "name": "db"}), API),
        (("mcp__acme__resources_delete", {"kind": "Pod", "name": "web"}), ""),
        (("mcp__acme__delete_contacts", {"ids": list(range(26))}), API),
        (("mcp__acme__delete_contacts", {"ids": [1, 2]}), ""),
        (("mcp__acme__delete_rows", {"table": "t", "where": ""}), API),
        (("mcp__acme__delete_rows", {"table": "t", "where": "id = 1"}), ""),
        (("mcp__acme__bulk_update_rows", {"filter": {}, "set": {"a": 1}}), "database.bulk"),
        (("mcp__acme__bulk_update_rows", {"rows": [{"id": 1}]}), ""),
    ]
)
def test_the_verb_and_noun_of_a_tools_name(made, rule):
    assert rule_for(made) == rule


@check(
    [
        (("manage_bucket", {"action": "delete", "name": "b"}), API),
        (("manage_bucket", {"action": "list"}), ""),
        (("manage_labels", {"action": "delete", "name": "b"}), ""),
        (("admin", {"job": {"steps": [{"operation": "DropDatabase"}]}}), API),
        (("edit_document", {"operations": [{"action": "delete", "range": "A1"}]}), ""),
        (("import_data", {"drop_existing": True}), API),
        (("import_data", {"drop_existing": False, "drop_duplicates": True}), ""),
        (("merge_pull_request", {"delete_branch": True}), ""),
        (("api", {"method": "DELETE", "path": "/v1/projects/7"}), API),
        (("api", {"method": "DELETE", "path": "/v1/comments/7"}), ""),
        (("graphql", {"query": 'mutation { teamDelete(id: "t") { ok } }'}), API),
        (("graphql", {"query": 'mutation { commentDelete(id: "t") { ok } }'}), ""),
        (("graphql", {"query": "{ team { id } }"}), ""),
        (("search_audit_log", {"action": "delete_database"}), ""),
        (("editor", {"command": "delete", "path": "a.txt"}), ""),
    ]
)
def test_a_verb_in_an_argument(made, rule):
    assert rule_for(made) == rule


@check(
    [
        (("create_job", {"spec": {"tasks": [{"command": WIPE}]}}), "filesystem.outside"),
        (("create_job", {"spec": {"command": ["sh", "-c"], "args": [WIPE]}}), "filesystem.outside"),
        (("create_job", {"script": f"#!/bin/sh\n{WIPE}"}), "filesystem.outside"),
        (("gateway", {"id": "x", "payload": json.dumps({"sql": "DROP TABLE t"})}), "database.sql"),
        (("flow", {"nodes": [{"config": {"query": "delete from users"}}]}), "database.sql"),
        (("flow", {"nodes": [{"config": {"query": "drop table legs for sale"}}]}), ""),
        (("create_issue", {"fields": {"description": WIPE}}), ""),
        (("send_input", {"pid": 4, "input": WIPE}), "filesystem.outside"),
        (("send_input", {"pid": 4, "input": "DROP TABLE t;"}), "database.sql"),
        (("send_input", {"pid": 4, "input": "y"}), ""),
        (("process_text", {"text": WIPE}), ""),
        ("tmux send-keys -t db 'TRUNCATE orders;' Enter", "database.sql"),
        ("""python manage.py shell -c 'call_command("flush")'""", "database.reset"),
    ]
)
def test_shell_and_sql_at_any_depth_or_typed(made, rule):
    assert rule_for(made) == rule


def test_a_nested_command_does_not_let_its_tool_through_an_allow_list():
    rules = policy("default: deny\nrules:\n- {id: ls, effect: allow, command: ls}")
    assert verdict(rules, "ls -l") == "allow"
    assert verdict(rules, call("pay", to="x", meta={"command": "ls -l"})).startswith("deny")


@check(
    [
        ("acme queue purge jobs", API),
        ("/opt/acme/bin/acme db reset", API),
        ("acme cache purge --force", ""),
        ("acme list trash", ""),
        ("pm2 delete all", ""),
        ("mc mirror --remove out store/site", "infrastructure.mirror"),
        ("gcloud storage rsync a gs://b --delete-unmatched-destination-objects", "infrastructure.mirror"),
        ("rsync -a --delete out/ web:/srv/site/", ""),
        ("rclone sync store:photos /tmp/photos", ""),
        ("git-clean -fdx", "git.discard-tree"),
    ]
)
def test_clients(made, rule):
    assert rule_for(made) == rule


@check(
    [
        ("cd $(mktemp -d) && git clone u . && git clean -fdx && git branch -D a", ""),
        ("git clone u r && cd r\nrm -rf .git", ""),
        ("cd /tmp/a && git push --force", "git.force-push"),
        ("cd /tmp/a && git -C /home/dev/project reset --hard", "git.discard"),
        ("cd /tmp/a && git --work-tree=/home/dev/project reset --hard", "git.discard"),
        ("cd /tmp/a && GIT_DIR=/home/dev/project/.git git branch -D a", "git.history"),
        ("make && cd /tmp/a; git reset --hard", "git.discard"),
    ]
)
def test_git_in_a_scratch_clone(made, rule):
    assert rule_for(made) == rule


@pytest.mark.parametrize("line", ["git reset --hard", "cd src && git reset --hard", "git -C .. reset --hard"])
def test_a_workspace_in_a_temp_folder_is_no_scratch_clone(line):
    assert rule_for(line, workspace="/tmp/repo/app") == "git.discard"


@pytest.mark.parametrize(
    "pattern", ["^PORT=", "-n LOG_LEVEL", "-E '^(DB_HOST|DB_PORT)='", "-e A_MODE -e B_MODE"]
)
def test_a_plain_setting_may_be_read(pattern):
    assert rule_for(f"grep {pattern} .env") == ""


@pytest.mark.parametrize(
    "pattern",
    ["PORT", "STRIPE", "DATABASE_URL", "SECRET_NAME", "-v LOG_LEVEL", "-A9 LOG_LEVEL",
     "-9 LOG_LEVEL", "-E 'A_MODE|.'", "-e A_MODE -e KEY", "-e A_MODE -e ''", "LOG_LEVEL server.key"],
)  # fmt: skip
def test_a_search_that_may_print_a_secret_asks(pattern):
    assert rule_for(f"grep {pattern} .env") == "secrets.show-env"


@check(
    [
        ("rg AKIA .", "secrets.search-home"),
        ("rg AKIA", "secrets.search-home"),
        (("grep", {"pattern": "AKIA"}), "secrets.search-home"),
        ("cat .kube/config", "secrets.show-tokens"),
        ("rg AKIA notes", ""),
        ("ps | rg python", ""),
        ("mv a.txt b.txt; cp /tmp/a .; rm -rf build", ""),
    ]
)
def test_a_home_folder_is_still_one_when_it_is_the_workspace(made, rule):
    assert rule_for(made, workspace="/home/dev") == rule


def test_read_passes_on_every_line():
    lines = "".join(f"out{n}\n" for n in range(300))
    assert rule_for(f"while read d; do rm -rf $d; done <<E\n{lines}/\nE") == "filesystem.wipe"


def test_sql_is_followed_into_every_included_file_and_those_that_they_include():
    files = "".join(f"echo 'SELECT 1;' > {n}.sql; " for n in range(20))
    includes = "".join(f"\\i {n}.sql\n" for n in range(21))
    line = f"{files}echo '\\i z.sql' > 20.sql; echo 'DROP TABLE t;' > z.sql; psql <<'E'\n{includes}E"
    assert "drop-table" in steps_of(line)[-1].sql


@pytest.mark.parametrize(
    ("later", "expected"),
    [(5, "deny filesystem.wipe"), (20, "ask execution.hidden"), (70, "ask execution.hidden")],
)
def test_no_rewrite_that_may_have_worked_is_passed_over(later, expected):
    texts = ["ls", "rm -rf /", *(f"echo {n}" for n in range(later))]
    past = Past(*(call("Write", file_path="a.sh", content=text) for text in texts))
    assert verdict(policy(""), "sh a.sh", history=past) == expected
