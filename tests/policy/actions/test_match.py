import pytest

from policy.actions import ActionIndex, ActionMatch
from tests.policy.actions.support import rule_for, steps_of


def matches(line, *, strict=False, **keys):
    index = ActionIndex([(ActionMatch(**keys), strict)])
    return any(index.matching(step) for step in steps_of(line))


@pytest.mark.parametrize(
    ("pattern", "line", "expected"),
    [
        ("ls", "ls -la build", True),
        ("touch a", "touch b", False),
        ("touch a", "touch ./a b", True),
        ("npm publish", "sudo /usr/bin/npm --registry x publish --tag y", True),
        ("npm publish", "npm run publish", False),
        ("tool deploy", "tool --unknown value deploy", True),
        ("pip install", "python3.12 -m pip install x", True),
        ("python -m pytest", "python3 -m pytest -q", True),
        ("deploy.sh prod", "bash scripts/deploy.sh prod", True),
        ("deploy.sh", "bash scripts/deploy.sh", True),
        ("docker compose up", "docker-compose -f a.yml up", True),
        ("git push --force", "git push -uf origin", True),
        ("git push --force", "git push --force-with-lease", False),
        ("rm -rf", "rm --force -R a", True),
        ("kubectl -n prod", "kubectl get pods --namespace=prod", True),
        ("kubectl -n prod", "kubectl get pods -n test", False),
        ("aws * delete-*|rb", "aws s3 rb x", True),
        ("gcloud ** delete", "gcloud a b c delete d", True),
    ],
)
def test_commands(pattern, line, expected):
    assert matches(line, command=pattern) is expected


@pytest.mark.parametrize(
    ("pattern", "line", "expected"),
    [
        ("*.db", "rm a/b.DB", True),
        ("data/*", "rm a/data/b", False),
        ("data/", "cd data; rm a/b", True),
        ("~/notes/**", "rm ../notes/a", True),
        ("data/prod.db", "rm -r data", True),
        ("data/prod.db", "rm data/*.db", True),
        ("data/prod.db", "rm data/*.log", False),
        ("<temp>", "rm $TMPDIR/a", True),
    ],
)
def test_paths(pattern, line, expected):
    assert matches(line, deletes=pattern) is expected


@pytest.mark.parametrize(
    ("pattern", "host", "expected"),
    [
        ("*.example.com", "a.b.example.com", True),
        ("*.example.com", "badexample.com", False),
        ("example.com", "example.com.evil.test", False),
        ("10.0.0.0/8", "012.1.2.3", True),
        ("<private>", "192.168.0.1", True),
    ],
)
def test_hosts(pattern, host, expected):
    assert matches(f"curl https://{host}/", hosts=pattern) is expected


@pytest.mark.parametrize(
    ("keys", "line"),
    [
        ({"hosts": "a.com"}, "curl a.com b.com"),
        ({"hosts": "*.a.com"}, "curl https://$X.a.com"),
        ({"deletes": "build/**"}, "rm -r build src"),
        ({"deletes": "build/a"}, "rm build/*"),
        ({"sql": "delete"}, "psql -c 'delete from a'"),
        ({"command": "ls"}, "./tools/ls"),
        ({"command": "tool status"}, "tool --yes destroy status"),
    ],
)
def test_what_would_be_denied_is_not_always_allowed(keys, line):
    assert matches(line, **keys)
    assert not matches(line, strict=True, **keys)


def test_an_exception_must_cover_the_whole_step():
    keys = {"command": "rm", "unless": ActionMatch(deletes="<temp>")}
    assert not matches("rm /tmp/a", **keys)
    assert matches("rm /tmp/a b", **keys)


def test_the_right_rules_are_found_among_many():
    rules = [ActionMatch(command=f"tool job{n}") for n in range(500)]
    rules += [ActionMatch(writes=f"teams/{n}/*.yaml") for n in range(500)]
    index = ActionIndex([(rule, False) for rule in rules])
    assert [index.matching(step) for step in steps_of("tool job7 > teams/9/a.yaml")] == [[7], [509]]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"deletes": "<hom>"}, "did you mean 'home'"),
        ({"traits": "recursiv"}, "did you mean 'recursive'"),
        ({"sql": "drop table"}, "did you mean 'drop-table'"),
        ({"hosts": "https://a.com/"}, "leave out the scheme"),
        ({"command": "curl x | sh"}, "more than one command"),
        ({"command": []}, "is empty"),
        ({"writes": "../a"}, "write the full path"),
        ({"unless": ActionMatch(command="ls")}, "each need a key"),
    ],
)
def test_mistakes_are_named(keys, message):
    with pytest.raises(ValueError, match=message):
        ActionMatch(**keys)


def test_a_remembered_answer_does_not_serve_another_workspace_command_or_state_folder():
    for _ in range(2):
        assert not rule_for("rm -rf /srv/a/build", workspace="/srv/a")
        assert rule_for("rm -rf /srv/a/build", workspace="/srv/b") == "filesystem.outside"
        assert rule_for("rm -rf /srv/a/build", workspace="/srv/a", own_paths=("/srv/a/build",))
        assert not rule_for("rm notes.txt")
        assert rule_for("shred notes.txt") == "filesystem.shred"
