"""The wheel, an install from git, the demo and the examples in the docs, used from outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from helpers import FIRST_EXAMPLE

ROOT = Path(__file__).parents[1]


def run(*command, **keywords):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, **keywords)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(folder, what):
    """The bin folder of a new environment with only `what` of ours. It borrows the dependencies, to need no network."""
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    [packages] = folder.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))  # Its own .pth files are not read.
    python = folder / "bin" / "python"
    run(python, "-m", "pip", "install", "--ignore-installed", "--no-deps", "--no-build-isolation", "--no-index", what)
    assert run(python, "-c", "import sub_claude; print(sub_claude.__file__)", cwd="/").startswith(str(folder))
    return folder / "bin"


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=ROOT)
    return install(folder / "venv", next(folder.glob("*.whl")))


@pytest.fixture(scope="module")
def from_git(tmp_path_factory):
    folder = tmp_path_factory.mktemp("git")
    shutil.copytree(ROOT, folder / "clone", ignore=shutil.ignore_patterns(".*", "__pycache__", "tests"))
    for arguments in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=t", "-c", "user.email=t@example.com", "commit", "-m", "all"],
    ):
        run("git", *arguments, cwd=folder / "clone")
    return install(folder / "venv", f"git+file://{folder}/clone")


def bare(scripts, home):
    return {"PATH": f"{scripts}:/usr/bin:/bin", "HOME": str(home)}


@pytest.mark.parametrize("source", ["from_wheel", "from_git"])
def test_an_installed_copy_runs_the_first_example(fleet, source, request):
    (fleet.root / "other").mkdir()
    env = fleet.env | bare(request.getfixturevalue(source), fleet.home)
    assert run("bash", "-ec", FIRST_EXAMPLE, cwd=fleet.project, env=env).endswith(
        "+a diff\npool initialized (3 slots)\n"
    )


def test_a_scratch_project_passes_the_pytest_example_under_xdist(from_wheel, tmp_path):
    shutil.copy(ROOT / "docs" / "examples" / "test_failover.py", tmp_path)
    assert "1 passed" in run(from_wheel / "python", "-m", "pytest", "-n2", cwd=tmp_path, env=bare(from_wheel, tmp_path))


def test_the_plugin_costs_nothing_until_it_is_used(from_wheel):
    loaded = "import sys, fake_claude.pytest_plugin; print([m for m in sys.modules if 'claude' in m or m == 'trio'])"
    assert run(from_wheel / "python", "-c", loaded, cwd="/") == "['fake_claude', 'fake_claude.pytest_plugin']\n"


def test_the_shell_example(from_wheel, tmp_path):
    assert run(ROOT / "docs" / "examples" / "ci.sh", cwd=tmp_path, env=bare(from_wheel, tmp_path)) == "passed\n"


def test_the_python_example(fleet):
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text(), re.S)[1]
    printed = run(sys.executable, "-c", example, cwd=fleet.project, env=fleet.env)
    assert printed.startswith("You said: review this\n\n+ a line")
    assert printed.endswith("You said: now suggest improvements\n")


@pytest.mark.skipif(not os.path.exists(ROOT / ".venv" / "stamp"), reason="the demo would first have to set up .venv")
def test_the_demo(tmp_path):
    shown = run(ROOT / "scripts" / "demo", cwd=tmp_path)
    assert "You asked:\nreview the parser\nnow suggest improvements\n" in shown
    assert "Migrated on spare, carrying on from: step 1 of 2 applied" in shown
