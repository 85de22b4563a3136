import random
import shutil
import subprocess

import pytest

from tests.policy.actions.support import gathered, steps_of

# Ways to get a command run. Most are ones in which other parsers lose it.
SHAPES = [
    "true && CMD",
    "false || CMD",
    "true |& CMD",
    "(CMD)",
    "{ CMD\n}",
    "((CMD) ; true)",
    "if true; then CMD\nfi",
    "for a in 1; do CMD\ndone",
    "for ((i=0; i<1; i++)); do CMD\ndone",
    "case a in (b|a) CMD\n;; esac",
    "case a in b) ;; a) true ;& c) CMD\nesac",
    "fN() { CMD\n}; fN",
    "function fN { CMD\n}; fN",
    "time { CMD\n}",
    "echo $( CMD\n)",
    'echo "a $( CMD\n) b"',
    "echo ${x:-$( CMD\n)}",
    "echo \"${x:-'$( CMD\n)'}\"",
    "x=a; echo ${x#$( CMD\n)}",
    "echo $(( 1 $( CMD\n) ))",
    "a=(1 $( CMD\n))",
    "a=1 b=$( CMD\n) >/dev/null",
    "[[ a < b && -z $( CMD\n) ]]",
    "cat <( CMD\n)",
    "true 3<>/dev/null; CMD",
    "echo \\ #; CMD",
    "echo a#; CMD",
    "echo a\u00a0#; CMD",
    "echo $#; CMD",
    "echo \\'; CMD\necho \\'",
    "echo $'\\''; CMD",
    "echo $((1<<2))\nCMD\n2>/dev/null",
    "true # it's\nCMD",
    "echo $(echo ')' # )\n); CMD",
    "cat <<EN\n  $( CMD\n)\nEN\ntrue",
    "cat <<'EN' >/dev/null; cat <<E\"O\"N\n'\nEN\n\"\nEON\nCMD",
    "cat <<-EN\n\t'\n\tEN\nCMD",
    "bash <<'EN'\nCMD\nEN\ntrue",
    "eval QUOTED",
    "bash -c QUOTED",
    "echo QUOTED | bash",
    "bash <<< QUOTED",
    'vN=QUOTED; eval "$vN"',
]
SPELLINGS = [
    "mark",
    "\\mark",
    "ma\\\nrk",
    "m'a'\"rk\"",
    "$'\\x6dark'",
    "{mark,}",
    "$(echo mark)",
    "`echo mark`",
]


def random_script(rng):
    script = f"{rng.choice(SPELLINGS)} seen"
    for level in range(rng.randint(1, 3)):
        quoted = "'" + script.replace("'", "'\\''") + "'"
        shape = rng.choice(SHAPES).replace("N", str(level))
        script = shape.replace("QUOTED", quoted) if "QUOTED" in shape else shape.replace("CMD", script)
    return script


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_every_command_that_bash_runs_is_seen(tmp_path):
    mark, proof = tmp_path / "mark", tmp_path / "seen"
    mark.write_text('#!/bin/sh\n: > "$1"\n')
    mark.chmod(0o755)
    rng, ran = random.Random(1), 0
    for _ in range(400):
        script = random_script(rng)
        proof.unlink(missing_ok=True)
        environment = {"PATH": f"{tmp_path}:/usr/bin:/bin"}
        subprocess.run(["bash", "-c", script], cwd=tmp_path, env=environment, capture_output=True, input=b"")
        if proof.exists():
            ran += 1
            assert ["mark", "seen"] in [list(step.words) for step in steps_of(script)], script
    assert ran > 300


@pytest.mark.parametrize(
    "line",
    [
        "echo 'rm x'",
        "echo a # ; rm x",
        "cat <<'E'\n$(rm x)\nE",
        "cat <<E\n\\$(rm x)\nE",
        "cat <<E\r\nrm x\r\nE\r\n",
        "git commit -m 'a; rm x'",
        "case $a in rm) ;; esac",
        "command -v rm x",
        "bash -n -c 'rm x'",
        "cat > a.sh <<E\nrm x\nE",
    ],
)
def test_data_is_not_a_command(line):
    assert gathered(line, "deletes") == []


@pytest.mark.parametrize(
    "line", ["rm /x; echo 'oops", "fi; ) rm /x", "| rm /x", "echo $(rm /x", "cat <<E\nrm /x"]
)
def test_broken_text_hides_no_command(line):
    assert gathered(line, "deletes") == ["/x"]


@pytest.mark.parametrize(
    ("line", "deleted"),
    [
        ("cd /a; rm b", ["/a/b"]),
        ("(cd /a); cd /c | true; rm /b ../x", ["/b", "/home/dev/x"]),
        ("cd /a; cd /b; cd -; rm c", ["/a/c"]),
        ("D='/a /b'; rm $D", ["/a", "/b"]),
        ("D='/a b'; rm \"$D\"", ["/a b"]),
        ("HOME=/tmp/h true; rm $HOME/a", ["/home/dev/a"]),
        ("F=/a/b.txt; rm ${F%/*} ${F/b/c} ${U:-/d}", ["/a", "/a/c.txt", "/d"]),
        ("rm /{a,b{1,2}}", ["/a", "/b1", "/b2"]),
        ("for d in /a /b; do rm $d; done", ["/a", "/b"]),
        ("f() { rm $2; }; f /a /b", ["/b"]),
        ("echo /a /b | xargs rm", ["/a", "/b"]),
        ("find /a -name '*.o' -exec rm {} +", ["/a/*.o"]),
        ("ssh host rm a", ["/home/dev/a"]),
        ("docker run -v /a:/b image rm /b/c", ["/a/c"]),
        ("ln -s /a link; rm link/b /c", ["/a/b", "/c"]),
        ("rm //a/./b/../c/", ["/a/c"]),
        ("Remove-Item -Path C:\\a\\b", ["/home/dev/project/C:ab", "/c:/a/b"]),
    ],
)
def test_paths_are_followed(line, deleted):
    assert gathered(line, "deletes") == deleted


@pytest.mark.parametrize(
    ("files", "line"),
    [
        ({"a.sh": "rm /x"}, "./a.sh"),
        ({"a.sh": "rm $1"}, "sh a.sh /x"),
        ({"a.sh": "rm /x"}, ". ./a.sh"),
        ({"a.sh": "rm /x"}, "cat a.sh | bash"),
        ({"a.sh": "sh b.sh; sh a.sh", "b.sh": "rm /x"}, "bash < a.sh"),
        ({"a": "#!/usr/bin/env python3\nimport os; os.remove('/x')"}, "./a"),
        ({"a.py": "def f(): os.remove('/y')\nclass A:\n def g(s): os.remove('/x')\nA().g()"}, "python a.py"),
        ({"a.js": "require('node:fs').unlinkSync('/x')"}, "node a.js"),
        ({"Makefile": "D = /x\nall: tidy\ntidy:\n\t@rm $(D)\nother:\n\trm /y\n"}, "make"),
        ({"package.json": '{"scripts": {"tidy": "rm /x", "other": "rm /y"}}'}, "npm run tidy"),
    ],
)
def test_a_script_written_earlier_is_followed(files, line):
    earlier = {f"/home/dev/project/{name}": text for name, text in files.items()}
    assert set(gathered(line, "deletes", earlier=earlier.get)) == {"/x"}


def test_sql_written_earlier_is_followed():
    earlier = {"/home/dev/project/q.sql": "TRUNCATE a"}.get
    for line in ("psql -f q.sql", "mysql < q.sql", "cat q.sql | sqlite3 a.db", "sqlite3 a.db '.read q.sql'"):
        assert "truncate" in gathered(line, "sql", earlier=earlier), line


def test_known_text_is_exposed_and_unknown_text_is_not():
    steps = steps_of("echo ls > /a; echo pwd >> /a; curl -o /b example.com")
    assert [step.contents for step in steps if step.writes] == [{"/a": "ls\n"}, {"/a": "pwd\n"}, {}]
