"""Edits within one process, packages, and what a workflow says of its dependencies."""

import importlib
import sys
from types import SimpleNamespace

import loopledger
import pytest
from loopledger.testing import Scripted

from .projects import FLOW, is_found, load

COUNTING = "S = dict(rate=1, calls=0)\ndef step(x):\n S['calls'] += 1\n return S['rate']"


def price(result):
    return result.read("price.result")


@pytest.mark.parametrize("plain_runs", [1, 3])
def test_an_edit_in_place_counts_although_steps_write_beside_it(project, plain_runs):
    steps = project(COUNTING)
    workflow = load(steps)
    earlier = [workflow.run() for _ in range(plain_runs)][-1]
    assert workflow.run(reuse=earlier).executions["price"][0].reused
    for rate in (2, 3):
        for _ in range(plain_runs - 1):
            workflow.run()
        steps.S["rate"] = rate
        assert price(earlier := workflow.run(reuse=earlier)) == rate


@pytest.mark.parametrize("plain_runs", [0, 2])
def test_a_function_of_the_same_name_counts_although_steps_write_beside_it(project, plain_runs):
    steps = project("S = dict(f=lambda: 1, calls=0)\ndef step(x):\n S['calls'] += 1\n return S['f']()")
    workflow = load(steps)
    earlier = workflow.run()
    assert workflow.run(reuse=earlier).executions["price"][0].reused
    for rate in (2, 3):
        for _ in range(plain_runs):
            workflow.run()
        exec(f"S['f'] = lambda: {rate}", vars(steps))
        assert price(earlier := workflow.run(reuse=earlier)) == rate


def test_a_run_is_stored_under_the_values_that_it_had(project, tmp_path):
    steps = project("S = dict(rate=1)\ndef step(x): return S['rate']")
    workflow = load(steps)
    steps.S["rate"] = 2
    assert not is_found(workflow, tmp_path)
    steps.S["rate"] = 1
    with pytest.raises(loopledger.ResumeError, match="the global S"):
        is_found(load(steps), tmp_path)


@pytest.mark.parametrize(
    ("code", "change"),
    [
        ("N = '1'\ndef step(x): return N", "N = '2'"),
        ("def f(): return '1'\ndef step(x): return f()", "def f(): return '2'"),
        ("import os\ndef step(x): return os.getenv('SHOP', '1')", "os.environ['SHOP'] = '2'"),
        ("def step(x):\n import helpers\n return str(helpers.RATE - 1)", "import helpers; helpers.RATE = 3"),
    ],
)
def test_each_plain_run_has_the_version_of_what_was_assigned_before_it(project, code, change):
    steps = project(code)
    workflow = load(steps)
    first, second = workflow.run(), workflow.run()
    exec(change, vars(steps))
    third = workflow.run()
    assert price(workflow.run(reuse=second)) == "2"
    versions = [result.executions["price"][0].version for result in (first, second, third)]
    assert versions[0] == versions[1] != versions[2]


def test_an_edit_after_a_batch_was_left_half_way_is_not_taken_for_a_steps(project):
    steps = project(COUNTING)
    workflow = load(steps)
    batch = workflow.map([{}] * 100, workers=1)
    earlier = next(batch)
    steps.S["rate"] = 2
    batch.close()
    assert price(workflow.run(reuse=earlier)) == 2


def test_a_notebooks_displays_are_no_statements_that_count(tmp_path):
    def notebook(*cells, shown=()):
        namespace = {"__name__": "__main__", "_ih": list(cells), "_oh": dict.fromkeys(shown)}
        for cell in cells:
            exec(cell, namespace)
        return loopledger.loads(FLOW, executors=[namespace["step"]])

    step = "import random\ndef step(x): return random.random()"
    assert not is_found(notebook(step, "random.seed(1)"), tmp_path)
    assert is_found(
        notebook(step, "random.seed(2)", "random.seed(1)", "random.random()", shown=[3]), tmp_path
    )
    with pytest.raises(loopledger.ResumeError, match="the statements that set up its libraries"):
        is_found(notebook(step, "random.seed(1)", "random.seed(2)"), tmp_path)


@pytest.mark.parametrize(
    ("code", "keys"),
    [
        ("import normal\ndef step(x): return normal.f()", ""),
        ("from normal import f\ndef step(x): return f()", ""),
        ("def step(x):\n import normal\n return normal.f()", ""),
        ("def step(x): return 1", "depends_on: {packages: [normal]}, "),
    ],
)
def test_a_package_counts_by_its_version(project, tmp_path, monkeypatch, code, keys):
    def install(version, folder, required="1.0"):
        """Each time in another folder, as a version is looked up once in a process."""
        packages = tmp_path / folder / "site-packages"
        (info := packages / f"normal_forms-{version}.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: normal-forms\nVersion: {version}\nRequires-Dist: tables>=1\n")
        (other := packages / f"tables-{required}.dist-info").mkdir()
        (other / "METADATA").write_text(f"Name: tables\nVersion: {required}\n")
        (info / "RECORD").write_text("normal.py,,\n")
        (packages / "normal.py").write_text("def f(): return 1")
        monkeypatch.syspath_prepend(packages)
        monkeypatch.delitem(sys.modules, "normal", raising=False)
        importlib.import_module("normal")
        return load(project(code), FLOW.replace("type:", f"{keys}type:"))

    assert not is_found(install("1.0", "a"), tmp_path)
    assert is_found(install("1.0", "b"), tmp_path)
    with pytest.raises(loopledger.ResumeError, match="price: the package normal"):
        is_found(install("1.1", "c"), tmp_path)
    with pytest.raises(loopledger.ResumeError, match="price: the package normal"):
        is_found(install("1.0", "d", required="1.1"), tmp_path)
    del sys.modules["normal"]


def test_codecs_count(tmp_path):
    def workflow(digits):
        codecs = {SimpleNamespace: (lambda box: round(box.n, digits), lambda n: SimpleNamespace(n=n))}
        return loopledger.loads(FLOW, executors={"step": lambda x: SimpleNamespace(n=1 / 3)}, codecs=codecs)

    assert not is_found(workflow(2), tmp_path)
    assert is_found(workflow(2), tmp_path)
    with pytest.raises(loopledger.ResumeError, match="the closure variable digits"):
        is_found(workflow(6), tmp_path)


def test_the_url_that_a_provider_really_has_counts(monkeypatch):
    def version(url=None, entry="{api_key: dummy}"):
        monkeypatch.setenv("OPENAI_BASE_URL", url or "http://127.0.0.1:1/v1")
        workflow = loopledger.loads(
            f"providers: {{openai: {entry}}}\ntemplates: {{t: {{user_prompt: Hi}}}}\n"
            "nodes: [{id: g, type: generate, config: {provider: openai, model: m, template: t}}]"
        )
        return workflow._compiled.versions.now().text

    assert version() == version() != version("http://127.0.0.1:2/v1")
    entry = "{api_key: dummy, base_url: 'http://127.0.0.1:1/v1?api-version=%s&key=%s'}"
    assert (
        version(entry=entry % (1, "a")) == version(entry=entry % (1, "b")) != version(entry=entry % (2, "a"))
    )


def test_a_workflow_lists_what_counts_and_what_is_trusted(project):
    code = (
        "import sqlite3, yaml\nDB, N = sqlite3.connect(':memory:'), 1\ndef step(x): return DB and yaml and N"
    )
    workflow = load(project(code))
    counted, trusted = workflow.dependencies("price")
    assert {"the function step", "the global N", "the package yaml"} <= set(counted)
    assert trusted == ["the global DB (sqlite3.Connection)"]
    assert workflow.map([]).trusted == ["price: the global DB (sqlite3.Connection)"]
    with pytest.raises(loopledger.InputError, match="`prize`, which is no node"):
        workflow.dependencies("prize")


def test_a_memory_map_is_not_loaded(project, tmp_path):
    psutil = pytest.importorskip("psutil")
    with open(tmp_path / "large", "wb") as file:
        file.truncate(1 << 30)
    steps = project(
        "import numpy\nM = numpy.asarray(numpy.memmap('large', mode='r'))\ndef step(x): return len(M)"
    )
    before = psutil.Process().memory_info().rss
    assert "the global M" in load(steps).dependencies("price").counted
    assert psutil.Process().memory_info().rss - before < 1 << 28


def test_a_step_that_names_its_own_workflow_has_a_version(project, tmp_path):
    steps = project("def step(x): return W.name")
    steps.W = load(steps)
    assert not is_found(steps.W, tmp_path)
    assert is_found(steps.W, tmp_path)


@pytest.mark.skipif(sys.version_info < (3, 15), reason="these are new in Python 3.15")
@pytest.mark.parametrize(
    ("code", "old", "new"),
    [
        ("lazy import helpers\ndef step(x): return helpers.clean(x)", "RATE = 2", "RATE = 3"),
        ("lazy from helpers import clean\ndef step(x): return clean(x)", "RATE = 2", "RATE = 3"),
        ("D = frozendict(a=1)\ndef step(x): return D['a']", "a=1", "a=2"),
    ],
)
def test_lazy_imports_and_frozen_dicts_count(project, tmp_path, code, old, new):
    assert not is_found(load(project(code)), tmp_path)
    used = project(code)
    used.step(1)
    assert is_found(load(used), tmp_path)
    with pytest.raises(loopledger.ResumeError, match="price: the global"):
        is_found(load(project(code, old, new)), tmp_path)


def test_what_a_provider_has_been_asked_does_not_count():
    class Counting:
        def __init__(self, word):
            self.word, self.asked = word, []

        async def complete(self, request, on_token):
            self.asked.append(request)
            return loopledger.ModelReply(self.word)

    def workflow(provider):
        flow = "nodes: [{id: g, type: generate, config: {provider: p, template: t}}]"
        return loopledger.loads(flow + "\ntemplates: {t: {user_prompt: Hi}}", providers={"p": provider})

    earlier = workflow(provider := Counting("a")).run()
    assert workflow(provider).run(reuse=earlier).executions["g"][0].reused
    assert workflow(Counting("b")).run(reuse=earlier).read("g.output") == "b"
    assert workflow(Scripted([])).run(reuse=workflow(Scripted(["a"])).run()).read("g.output") == "a"
