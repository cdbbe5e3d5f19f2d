"""Runs the examples of each page, top to bottom, in an empty folder.

A block whose first line is `# name.ext` is saved as that file. Other Python blocks share one namespace, and
each `$ ` line of a console block is run in a shell.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import griffe
import pytest

CHECKOUT = Path(__file__).parents[1]
PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"# ([\w./-]+\.\w+)\n")
PAUSED = 3


def name_of(page):
    return page.relative_to(CHECKOUT).as_posix()


def blocks_of(page):
    return BLOCK.findall(page.read_text(encoding="utf-8"))


def run_page(page):
    sys.path.insert(0, "")
    namespace = {"__name__": "__main__"}
    for language, text in blocks_of(page):
        if named := FILE_NAME.match(text):
            Path(named[1]).parent.mkdir(exist_ok=True)
            Path(named[1]).write_text(text, encoding="utf-8")
        elif language == "python":
            exec(compile(text, page.name, "exec"), namespace)
        elif language == "console":
            for command in re.findall(r"^\$ (.*)", text.replace("\\\n", ""), re.MULTILINE):
                assert subprocess.run(command, shell=True).returncode in (0, PAUSED), command
        else:
            assert language != "yaml", f"a YAML block must start with its file's name:\n{text}"


@pytest.mark.parametrize("page", [page for page in PAGES if blocks_of(page)], ids=name_of)
@pytest.mark.slow
def test_a_pages_examples_run(page, tmp_path):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    ran = subprocess.run([sys.executable, __file__, page], cwd=tmp_path, env=environment, capture_output=True)
    assert ran.returncode == 0, ran.stderr.decode()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text(encoding="utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, CHECKOUT / "examples/README.md"], ids=name_of)
def test_a_pages_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    for path, anchor in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_every_public_name_method_and_property_has_a_docstring():
    package = griffe.load("loopledger", search_paths=[CHECKOUT / "python"], allow_inspection=False)
    listed = re.findall(r"^::: (\S+)", (CHECKOUT / "docs/reference/api.md").read_text("utf-8"), re.MULTILINE)
    public = [package.modules_collection[path] for path in listed]
    public += [module[name] for module in public if module.is_module for name in module.exports]
    public += [
        member
        for each in public
        if each.is_class
        for name, member in each.all_members.items()
        if not name.startswith("_") and (member.is_function or "property" in member.labels)
    ]
    assert {"loopledger.Context.key", "loopledger.Workflow.run"} <= {each.path for each in public}
    assert [each.path for each in public if not each.docstring] == []


if __name__ == "__main__":
    run_page(Path(sys.argv[1]))
