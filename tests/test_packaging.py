"""What is installed works without the checkout."""

import ast
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.program import clean_environment

ROOT = Path(__file__).parent.parent
PACKAGES = ("policy", "proxy")
SOURCES = sorted(
    path
    for package in PACKAGES
    for path in (ROOT / package).rglob("*")
    if path.is_file()
    and not any(part.startswith((".", "__pycache__")) for part in path.parts[len(ROOT.parts) :])
)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder / "site")
    return folder / "site"


@pytest.mark.slow
def test_the_wheel_holds_every_module_and_data_file(installed):
    assert {".py", ".yaml", ".html", ".css", ".js"} <= {path.suffix for path in SOURCES}
    assert [path for path in SOURCES if not (installed / path.relative_to(ROOT)).is_file()] == []


@pytest.mark.slow
def test_the_demo_runs_from_the_wheel_without_uvloop(installed, tmp_path):
    program = f"""
import sys
sys.modules["uvloop"] = None
import policy, proxy
assert all(package.__file__.startswith({str(installed)!r}) for package in (policy, proxy))
from importlib.metadata import entry_points
entry_points(group="console_scripts")["callgate"].load()(["demo"])
"""
    env = clean_environment(tmp_path) | {"PYTHONPATH": str(installed)}
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    models_view, agents_view = done.stdout.split("What the agent saw")
    assert "filesystem.wipe" in models_view and "filesystem.wipe" not in agents_view


def imported_libraries():
    names = {"cel"}  # policy/conditions/expression.py loads it by name.
    for path in SOURCES:
        for node in ast.walk(ast.parse(path.read_bytes())) if path.suffix == ".py" else ():
            if isinstance(node, ast.Import):
                names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                names.add(node.module)
    standard = {*sys.stdlib_module_names, "compression"}  # From Python 3.14.
    return {name.partition(".")[0] for name in names} - standard - set(PACKAGES)


def test_the_declared_dependencies_are_the_imported_ones():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    optional = extras["postgres"] + extras["otel"] + extras["aws"]
    needs = [Requirement(line) for line in project["dependencies"] + optional]
    declared = {canonicalize_name(need.name) for need in needs if not need.marker or need.marker.evaluate()}
    installed = packages_distributions()
    providers = {
        library: set(map(canonicalize_name, installed[library]))
        for library in imported_libraries()
        if library in installed  # Some are for another platform or Python.
    }
    assert [library for library, names in providers.items() if not names & declared] == []
    assert declared - set().union(*providers.values()) == {"tzdata"}  # `zoneinfo` imports it.
