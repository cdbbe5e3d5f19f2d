"""mypy and pyright on the examples and on each typing_cases.py, as a user's project would run them."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import loopledger
import pytest

from .support import EXAMPLES

CASES = {f"{path.parent.name}_cases.py": path for path in Path(__file__).parents[1].glob("*/typing_cases.py")}
PACKAGES = str(Path(loopledger.__file__).parents[1])
MYPY_SETTINGS = "[mypy]\nfollow_imports = silent\n[mypy-pandas.*]\nignore_missing_imports = True\n"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Each example as a package, since all have a module called `steps`."""
    folder = tmp_path_factory.mktemp("typed")
    for path in EXAMPLES.glob("*/*.py"):
        if path.name != "app.py":
            package = folder / f"example_{path.parent.name}"
            package.mkdir(exist_ok=True)
            (package / "__init__.py").touch()
            text = re.sub(
                r"(?m)^from (steps|tools|mailroom) ", r"from .\1 ", path.read_text(encoding="utf-8")
            )
            (package / path.name).write_text(
                re.sub(r"(?m)^import steps", "from . import steps", text), "utf-8"
            )
    for name, path in CASES.items():
        shutil.copy(path, folder / name)
    return folder


def run(folder, *arguments, **environment):
    command = [sys.executable, "-m", *arguments]
    return subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True, text=True)


def mypy(folder):
    (folder / "mypy.ini").write_text(MYPY_SETTINGS)
    is_installed = "-packages" in PACKAGES
    ran = run(folder, "mypy", "--strict", "--output=json", ".", MYPYPATH="" if is_installed else PACKAGES)
    assert ran.returncode == 1, ran.stdout + ran.stderr
    found = (each for each in map(json.loads, ran.stdout.splitlines()) if each["severity"] == "error")
    return {(Path(each["file"]), each["line"]): each["message"] for each in found}


def pyright(folder):
    (folder / "pyrightconfig.json").write_text(json.dumps({"extraPaths": [PACKAGES]}))
    # With --outputjson it does not look for a newer version.
    ran = run(folder, "pyright", "--outputjson", "--pythonpath", sys.executable)
    assert ran.returncode == 1, ran.stdout + ran.stderr
    return {
        (
            Path(each["file"]).resolve().relative_to(folder.resolve()),
            each["range"]["start"]["line"] + 1,
        ): each["message"]
        for each in json.loads(ran.stdout)["generalDiagnostics"]
    }


@pytest.mark.parametrize("checker", [mypy, pyright])
@pytest.mark.slow
def test_a_checker_passes_the_examples_and_flags_each_mistake(checker, project):
    wrong = {
        (Path(name), number): line
        for name, path in CASES.items()
        for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1)
        if line.endswith("# wrong")
    }
    found = checker(project)
    assert {place: message for place, message in found.items() if place not in wrong} == {}
    assert [line for place, line in wrong.items() if place not in found] == []
