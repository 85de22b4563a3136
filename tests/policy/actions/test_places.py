"""Paths, hosts and SQL operations in their many spellings."""

from pathlib import Path

import pytest

from policy.actions.paths import PLACES
from policy.actions.sql import OPERATIONS
from policy.actions.step import TRAITS
from tests.policy.actions.support import gathered, rule_for


@pytest.mark.parametrize(
    ("workspace", "line", "rule"),
    [
        (None, "rm -rf build a/../b", ""),
        (None, "mv '' old", ""),
        (None, "rm -rf ../b", "filesystem.outside"),
        (None, "rm -rf ./*", "filesystem.workspace"),
        (None, "rm -rf ~/a/..", "filesystem.wipe"),
        ("/var/www", "rm -rf /var/www/cache", ""),
        ("/var/www", "rm -rf /var/www2", "filesystem.outside"),
        ("/tmp/job", "rm -rf /tmp/*", "filesystem.workspace"),
        ("C:\\Users\\dev\\app", "Remove-Item -Recurse c:\\users\\DEV\\app\\bin", ""),
        ("C:\\Users\\dev\\app", "rm -rf /c/Users/dev/app", "filesystem.workspace"),
        ("C:\\Users\\dev\\app", "Remove-Item -Recurse ..\\other", "filesystem.outside"),
    ],
)
def test_deletes_are_judged_against_the_workspace(workspace, line, rule):
    assert rule_for(line, workspace=workspace) == rule


@pytest.mark.parametrize(
    "url",
    [
        *("file:///etc/shadow", "FILE:/etc/shadow", "file:///etc/%73hadow", "file:///etc/shadow#top"),
        *("file:///etc/shadow?a=1", "file://LocalHost/etc/shadow", "file://127.0.0.1/etc/x/../shadow"),
    ],
)
def test_a_file_url_names_one_path_wherever_it_stands(url):
    script = f"python -c \"from urllib.request import urlopen; print(urlopen('{url}').read())\""
    for call in f"curl '{url}'", script, ("browser_navigate", {"url": url}), ("read_file", {"path": url}):
        assert rule_for(call) == "secrets.read-keys", call


@pytest.mark.parametrize(
    ("call", "effect"),
    [
        ("curl -T notes.txt file:///etc/sudoers", "writes"),
        (("write_file", {"path": "file:///etc/sudoers", "content": "x"}), "writes"),
        (("move_file", {"source": "a", "destination": "file:///etc/sudoers"}), "writes"),
        (("delete_file", {"uri": "file:///etc/sudoers"}), "deletes"),
    ],
)
def test_a_file_url_can_be_changed_too(call, effect):
    assert gathered(call, effect) == ["/etc/sudoers"]


@pytest.mark.parametrize(
    ("line", "rule"),
    [
        ("cat /srv/gate/log.db", "callgate.state"),
        ("cat /srv/g*/log.db", "callgate.state"),
        ("cat conf/policy.yaml", ""),
        ("sed -i d conf/policy.yaml", "callgate.files"),
        ("git checkout -- conf/policy.yaml", "callgate.files"),
        ("rm -r conf", "callgate.files"),
        ("mv conf old", "callgate.files"),
        ("cp /tmp/policy.yaml conf", "callgate.files"),
        ("touch conf/other.yaml", ""),
    ],
)
def test_callgate_guards_its_own_files(line, rule):
    assert rule_for(line, own_paths=("/srv/gate", "/home/dev/project/conf/policy.yaml")) == rule


@pytest.mark.parametrize(
    ("url", "host"),
    [
        ("HTTPS://Example.COM.:443/a", "example.com"),
        ("http://a.com:b@b.com/", "b.com"),
        ("http://a.com#@b.com/", "a.com"),
        ("http://%65xample。com", "example.com"),
        ("http://0177.1/", "127.0.0.1"),
        ("http://0x7f000001/", "127.0.0.1"),
        ("http://[::ffff:7f00:1]:80/", "127.0.0.1"),
        ("http://a.10-0-0-1.nip.io/", "10.0.0.1"),
    ],
)
def test_a_url_gives_its_real_host(url, host):
    assert gathered(("fetch", {"url": url}), "hosts") == [host]


@pytest.mark.parametrize(
    ("text", "operations"),
    [
        ("select 'drop table a' -- ; drop table b", ["select"]),
        ("DELETE FROM a WHERE id = 1", ["delete"]),
        ("DELETE FROM a WHERE id = 1 OR 'x' = 'x'", ["delete-all"]),
        ("DELETE FROM a WHERE id IS NOT NULL", ["delete-all"]),
        ("UPDATE a SET b = (SELECT c FROM d WHERE e = 1)", ["update-all"]),
        ("WITH g AS (DELETE FROM a RETURNING *) SELECT 1", ["delete-all"]),
        ("drop/**/table a", ["drop-table"]),
        ("SELECT 1 /*! ; DROP DATABASE a */", ["select", "drop-database"]),
        ("SELECT 'a\\''; DROP TABLE b; -- '", ["select", "drop-table"]),
        ("DO $$ BEGIN TRUNCATE a; END $$", ["other", "truncate"]),
        ("EXPLAIN ANALYZE DELETE FROM a", ["select", "delete-all"]),
        ("DROP INDEX a", ["drop"]),
        ("CREATE TABLE a (b int); DROP TABLE a", ["create", "drop"]),
        ("CREATE TABLE IF NOT EXISTS a (b int); DROP TABLE a", ["create", "drop-table"]),
    ],
)
def test_sql_gives_its_operations(text, operations):
    assert gathered(("run_sql", {"sql": text}), "sql") == operations


def test_the_manual_names_every_place_trait_and_operation():
    manual = (Path(__file__).parents[3] / "docs" / "actions.md").read_text(encoding="utf-8")
    names = [*(f"<{place}>" for place in PLACES), *TRAITS, *OPERATIONS]
    assert [name for name in names if f"`{name}`" not in manual] == []
