"""A file counts for the calls that read it, and for those that may have found its contents in a cache."""

import os
import py_compile
import shutil
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from multiprocessing import get_context
from pathlib import Path

import loopledger
import pytest

from .projects import python, write

FLOW = "name: w\nnodes: [{id: s, type: step, %s config: {variables: {x: input.x}}}]"
IMPORTS = "import asyncio, concurrent.futures, functools, json, os, pathlib, tempfile\n"


def load(steps, keys=""):
    return loopledger.loads(FLOW % keys, executors={"step": steps.step})


def redo(workflow, xs=(1, 2, 3), **options):
    """The results, and the inputs whose step was called."""
    inputs = [{"id": number, "x": x} for number, x in enumerate(xs)]
    store = loopledger.Store("runs.db")
    before = {run.run_id for run in store.runs()}
    results = list(
        workflow.map(inputs, store=store, key=lambda input: input["id"], changed="redo", **options)
    )
    new = {run.run_id.partition("~")[0] for run in store.runs() if run.run_id not in before}
    store.close()
    called = [x for x, result in zip(xs, results, strict=True) if result.run_id in new]
    return [result.error or result.read("s[-1]").get("result") for result in results], called


READING = {
    "open": "def step(x): return open('rules').read()",
    "a path in a global": "P = pathlib.Path('rules').resolve()\ndef step(x): return P.read_text()",
    "os.open": "def step(x): return os.fdopen(os.open(b'rules', os.O_RDONLY)).read()",
    "open for writing too": "def step(x): return open('rules', 'r+').read()",
    "as a package's data": "import pkgutil\ndef step(x): return pkgutil.get_data('steps', 'rules').decode()",
    "in a coroutine": "async def step(x):\n await asyncio.sleep(0)\n return open('rules').read()",
    "in a task": "async def read(): return open('rules').read()\n"
    "async def step(x): return await asyncio.create_task(read())",
    "through to_thread": "async def step(x): return await asyncio.to_thread(pathlib.Path('rules').read_text)",
    "on a thread of its own": "def step(x):\n with concurrent.futures.ThreadPoolExecutor() as pool:\n"
    "  return pool.submit(pathlib.Path('rules').read_text).result()",
    "on a pool that lasts": "P = concurrent.futures.ThreadPoolExecutor(1)\n"
    "def step(x): return next(P.map(pathlib.Path.read_text, [pathlib.Path('rules')]))",
    "in another workflow": "import loopledger\ndef read(): return open('rules').read()\n"
    "W = loopledger.loads('nodes: [{id: r, type: read}]', executors=[read])\n"
    "def step(x): return W.run().read('r.result')",
    "into a cache": "@functools.cache\ndef read(name): return open(name).read()\n"
    "def step(x): return read('rules')",
    "into a global": "R = None\ndef step(x):\n global R\n R = R or open('rules').read()\n return R",
    "into a dict": "C = {}\ndef step(x):\n if not C: C['r'] = open('rules').read()\n return C['r']",
    "into a cached property": "class K:\n @functools.cached_property\n"
    " def r(self): return open('rules').read()\n"
    "k = K()\ndef step(x): return k.r",
    "into a library's cache": "import jinja2\nE = jinja2.Environment(loader=jinja2.FileSystemLoader('.'))\n"
    "def step(x): return E.get_template('rules').render()",
    "through linecache": "import linecache\nlinecache.clearcache()\n"
    "def step(x): return linecache.getline('rules', 1).strip()",
    "before a failure": "import loopledger\ndef step(ctx, x):\n if ctx.attempt == 1:\n"
    "  ctx.remember('r', open('rules').read())\n  raise OSError\n return ctx.recall('r')",
}


@pytest.mark.parametrize("code", READING.values(), ids=READING)
def test_a_file_that_a_step_reads_counts(project, code):
    def workflow():
        flow = (FLOW % "").replace("config: {", "config: {error_handling: {retry: 1, retry_delay_ms: 0}, ")
        return loopledger.loads(flow, executors={"step": project(IMPORTS + code).step})

    Path("rules").write_text("old")
    assert redo(workflow()) == (["old"] * 3, [1, 2, 3])
    Path("rules").write_text("old")
    assert redo(workflow()) == (["old"] * 3, [])
    Path("rules").write_text("new")
    assert redo(workflow()) == (["new"] * 3, [1, 2, 3])


def test_a_module_that_is_loaded_by_its_path_counts_also_from_its_compiled_copy(project):
    code = (
        "import importlib.util as u\ndef step(x):\n spec = u.spec_from_file_location('rules', 'rules.py')\n"
        " spec.loader.exec_module(module := u.module_from_spec(spec))\n return module.RATE"
    )
    Path("rules.py").write_text("RATE = 1")
    py_compile.compile("rules.py")
    assert redo(load(project(code))) == ([1] * 3, [1, 2, 3])
    assert redo(load(project(code))) == ([1] * 3, [])
    Path("rules.py").write_text("RATE = 20")
    assert redo(load(project(code))) == ([20] * 3, [1, 2, 3])


@pytest.mark.parametrize(
    "action",
    [
        "with open('log', 'a+') as log: log.write('.')",
        "with open('log', 'r+') as log: log.write(log.read())",
        "list(importlib.metadata.distributions(name='none'))",  # as pydantic does, to find its plugins
    ],
)
def test_neither_an_updated_file_nor_a_search_for_packages_counts(project, action):
    code = f"import importlib.metadata\ndef step(x):\n {action}"
    Path("log").write_text(".")
    redo(load(project(code)), workers=1)
    Path("notes").touch()
    assert redo(load(project(code)))[1] == []


KEEPING_A_FILE = {
    "in a cached property": "@functools.cached_property\n def rules(self): return open('rules').read()",
    "in a method's cache": "@property\n @functools.cache\n def rules(self): return open('rules').read()",
    "in an attribute": "text = None\n @property\n def rules(self):\n"
    "  self.text = self.text or open('rules').read()\n  return self.text",
}


@pytest.mark.parametrize("in_a_process", [False, True])
@pytest.mark.parametrize("member", KEEPING_A_FILE.values(), ids=KEEPING_A_FILE)
def test_a_file_that_deps_keep_counts_for_the_later_calls(project, member, in_a_process):
    def batch():
        steps = project(f"{IMPORTS}class Shop:\n {member}\ndef step(ctx, x): return ctx.deps.rules")
        with ProcessPoolExecutor(1, get_context("spawn")) if in_a_process else nullcontext() as pool:
            return redo(load(steps), deps=steps.Shop(), workers=1, on=pool)

    Path("rules").write_text("old")
    assert batch() == (["old"] * 3, [1, 2, 3])
    assert batch() == (["old"] * 3, [])
    Path("rules").write_text("new")
    assert batch() == (["new"] * 3, [1, 2, 3])


ONE_EACH = {
    "by its name": ("def step(x): return open(f'{x}.txt').read()", str),
    "beside a cache": (
        "@functools.cache\ndef client(): return ''\ndef step(x): return client() + open(f'{x}.txt').read()",
        str,
    ),
    "in tasks side by side": (
        "async def step(x):\n await asyncio.sleep(0.01)\n"
        " return await asyncio.to_thread(pathlib.Path(f'{x}.txt').read_text)",
        str,
    ),
    "as a path, beside a counter": (
        "N = []\ndef step(x):\n N.append(1)\n return open(x).read()",
        lambda name: Path(f"{name}.txt"),
    ),
    "by a program": (
        "def step(x: pathlib.Path): return os.popen(f'cat {x}').read()",
        lambda name: f"{name}.txt",
    ),
    "in a list of paths": (
        "def step(x): return os.popen(f'cat {x[0]}').read()",
        lambda name: [Path(f"{name}.txt")],
    ),
}


@pytest.mark.parametrize(("code", "given"), ONE_EACH.values(), ids=ONE_EACH)
def test_a_document_counts_only_for_the_call_that_had_it(project, code, given):
    xs = [given(name) for name in "abc"]
    for name in "abc":
        Path(f"{name}.txt").write_text(name)
    redo(load(project(IMPORTS + code)), xs)
    Path("a.txt").write_text("A")
    assert redo(load(project(IMPORTS + code)), xs) == (["A", "b", "c"], xs[:1])


@pytest.mark.parametrize("given", [Path, str])
@pytest.mark.parametrize("cache", ["@functools.cache", "C = {}"])
def test_a_file_that_each_call_is_given_counts_although_only_the_first_opens_it(project, cache, given):
    read = "pathlib.Path(path).read_text()"
    body = f"C.get(1) or C.setdefault(1, {read})" if cache == "C = {}" else read
    code = f"{IMPORTS}{cache}\ndef get(path): return {body}\ndef step(x): return get(x)"
    for text in ("old", "new"):
        Path("rules").write_text(text)
        assert redo(load(project(code)), [given("rules")] * 3, workers=1)[0] == [text] * 3


def test_a_cache_keeps_a_file_whose_name_the_step_also_takes_apart(project):
    code = f"{IMPORTS}@functools.cache\ndef get(name): return open(name).read()\n"
    code += "def step(x): return pathlib.Path(x).suffix + get(x)"
    for text in ("old", "new"):
        Path("rules").write_text(text)
        assert redo(load(project(code)), ["rules"] * 3, workers=1)[0] == [text] * 3


POLARS = IMPORTS + "import dataclasses, polars as pl, types\nP = pathlib.Path('data/rules.csv')\n"
NATIVE = {
    "in a global": "def step(x): return pl.read_csv(P, separator=',').item()",
    "as text": "def step(x): return pl.scan_csv(str(P)).collect().item()",
    "in a dict": "C = {'rules': P}\ndef step(x): return pl.read_csv(C['rules']).item()",
    "in an object": "C = types.SimpleNamespace(p=P)\ndef step(x): return pl.read_csv(C.p).item()",
    "in a default": "def step(x, p=P): return pl.read_csv(p).item()",
    "in deps": "def step(ctx, x): return pl.read_csv(ctx.deps['rules']).item()",
    "below a folder": "D = pathlib.Path()\ndef step(x): return pl.read_csv(D / 'data' / 'rules.csv').item()",
    "a folder": "D = P.parent\ndef step(x): return pl.scan_csv(D).collect().item()",
    "a computed name": "D, N = P.parent, 'RULES.CSV'\ndef step(x): return pl.read_csv(D / N.lower()).item()",
    "a folder's glob": "D = P.parent\ndef step(x): return pl.read_csv(next(D.glob('*'))).item()",
    "a folder's listing": "def step(x): return pl.read_csv('data/' + os.listdir('data')[0]).item()",
    "a pattern": "D = pathlib.Path()\ndef step(x): return pl.scan_csv(D / 'data/*.csv').collect().item()",
    "under another name": "def step(x):\n path = P\n return pl.read_csv(source=path).item()",
    "through a helper": "def get(path): return pl.read_csv(path).item()\ndef step(x): return get(P)",
    "under a computed key": "C = {1: P, 2: P, 3: P, 'a': 0}\n"
    "def step(x): return C['a'] or pl.read_csv(C[x]).item()",
    "in a list": "L = [P]\ndef step(x): return pl.read_csv(L[0]).item()",
    "in slots": "@dataclasses.dataclass(slots=True)\nclass K: p: object; report: object\n"
    "C = K(P, pathlib.Path('report'))\ndef step(x): return pl.read_csv(C.p).item()",
    "in a partial": "step = functools.partial(lambda x, p: pl.read_csv(p).item(), p=P)",
    "in the executor": "class step:\n def __init__(self, p=P): self.p = p\n"
    " def __call__(self, x): return pl.read_csv(self.p).item()",
    "in cached settings": "import pydantic\nclass S(pydantic.BaseModel): data: pathlib.Path = P.parent\n"
    "@functools.cache\ndef get(): return S()\n"
    "def step(x): return pl.read_csv(get().data / 'rules.csv').item()",
    "written in the step": "def step(x): return pl.read_csv(pathlib.Path('data') / 'rules.csv').item()",
    "from a property": "class S:\n root = P.parent\n"
    " @property\n def rules(self): return self.root / 'rules.csv'\n"
    "def step(x): return pl.read_csv(S().rules).item()",
    "with another suffix": "Q = P.with_suffix('.txt')\n"
    "def step(x): return pl.read_csv(Q.with_suffix('.csv')).item()",
    "beside another": "def step(x): return pl.read_csv(P.parent / 'rules.csv').item()",
    "beside a file that Python reads": "D = P.parent\n(D / 'a.txt').write_text('')\nA, R = 'a', 'rules'\n"
    "def step(x): return open(D / f'{A}.txt').read() + pl.read_csv(D / f'{R}.csv').item()",
    "through two helpers": "def get(n, p): return pl.read_csv(p / 'rules.csv').item()\n"
    "def fetch(folder): return get(0, folder)\nD = P.parent\ndef step(x): return fetch(D)",
    "in a list for a helper": "def get(paths, n): return pl.read_csv(paths[n]).item()\n"
    "def step(x): return get([P, x], 0)",
    "made from a global text": "T = str(P)\ndef step(x): return pl.read_csv(pathlib.Path(T)).item()",
    "made from a setting": "from pathlib import Path\nC = {'data': 'data', 'out': 'report'}\n"
    "def step(x): return pl.read_csv(Path(C['data']) / 'rules.csv').item()",
    "made by a helper": "def get(name): return pl.read_csv(pathlib.Path(name)).item()\n"
    "T = str(P)\ndef step(x): return get(T)",
    "beside the code": "def step(x):\n"
    " return pl.read_csv(pathlib.Path(__file__).resolve().parent / 'data/rules.csv').item()",
    "a setting below the project's folder": "import pydantic\nROOT = pathlib.Path(__file__).parent\n"
    "class S(pydantic.BaseModel):\n rules: str = str(P)\n out: str = 'report'\n"
    "s = S()\ndef step(x): return open(__file__).read(0) + pl.read_csv(ROOT / s.rules).item()",
    "for a program": "def step(x): return os.popen(f'tail -1 {P}').read()",
}


@pytest.mark.parametrize("code", NATIVE.values(), ids=NATIVE)
def test_a_path_that_the_code_hands_to_a_native_reader_counts(project, code):
    pytest.importorskip("polars")
    deps = {"rules": Path("data/rules.csv"), "report": Path("report")}
    os.mkdir("data")
    for number, (text, called) in enumerate([("old", [1, 2, 3]), ("old", []), ("new", [1, 2, 3])]):
        deps["rules"].write_text(f"rule\n{text}")
        deps["report"].write_text(str(number))
        assert redo(load(project(POLARS + code)), deps=deps) == ([text] * 3, called)


JOB = "@dataclasses.dataclass\nclass Job:\n source: pathlib.Path\n report: pathlib.Path\n"
# What the step does with its variable, and the variable for the document with a name.
GIVEN = {
    "in a dict": ("def step(x): return pl.read_csv(x['source']).item()", lambda job, _: vars(job)),
    "deep in a dict": (
        "def step(x): return pl.read_csv(*x['in'][0].values()).item()",
        lambda job, _: {"in": [{"a": job.source}], "report": job.report},
    ),
    "in a dataclass": ("def step(x: Job): return pl.read_csv(x.source).item()", lambda job, _: job),
    "in a dataclass that is read as a dict": (
        "def step(x): return pl.read_csv(x['source']).item()",
        lambda job, _: job,
    ),
    "as text for a field": (
        "def step(x: Job): return pl.read_csv(x.source).item()",
        lambda job, _: {name: str(path) for name, path in vars(job).items()},
    ),
    "a folder": ("def step(x): return pl.scan_csv(x).collect().item()", lambda job, _: job.source.parent),
    "a name below a folder": (
        "D = pathlib.Path('data')\ndef step(x): return pl.read_csv(D / x / 'doc.csv').item()",
        lambda _, name: name,
    ),
    "a part of a name": (
        "D = pathlib.Path()\ndef step(x): return pl.read_csv(D / f'data/{x[\"id\"]}/doc.csv').item()",
        lambda _, name: {"id": name},
    ),
    "a path from an f-string": (
        "def step(x): return pl.read_csv(pathlib.Path(f'data/{x}/doc.csv')).item()",
        lambda _, name: name,
    ),
    "a path from a text": (
        "def step(x): return pl.read_csv(pathlib.Path(x)).item()",
        lambda job, _: str(job.source),
    ),
    "a path from a text in a dict": (
        "def step(x): return pl.read_csv(pathlib.Path(x['source'])).item()",
        lambda job, _: {name: str(path) for name, path in vars(job).items()},
    ),
    "a name that Python opens": (
        "D = pathlib.Path('data')\ndef get(path): return open(path).read()[4:]\n"
        "def step(x): return get(D / x.lower() / 'doc.csv')",
        lambda _, name: name.upper(),
    ),
}


@pytest.mark.parametrize(("code", "given"), GIVEN.values(), ids=GIVEN)
def test_a_document_that_a_native_reader_gets_counts_only_for_its_own_call(project, code, given):
    pytest.importorskip("polars")
    steps = project(POLARS + JOB + code)

    def put(name, text):
        os.makedirs(f"data/{name}", exist_ok=True)
        Path(f"data/{name}/doc.csv").write_text(f"doc\n{text}")
        Path("report").write_text(name + text)
        return given(steps.Job(Path(f"data/{name}/doc.csv"), Path("report")), name)

    xs = [put(name, name) for name in "abc"]
    assert redo(load(steps), xs) == (["a", "b", "c"], xs)
    put("a", "A"), put("new", "document")
    assert redo(load(steps), xs) == (["A", "b", "c"], xs[:1])


@pytest.mark.parametrize(
    "test",
    [
        "(D / 'flag').exists()",
        "(D / 'flag').exists() or (x == 0 and x.write((D / 'flag').read_text()))",
        "os.path.exists(D / 'FLAG'.lower())",
    ],
)
def test_whether_a_file_exists_counts(project, test):
    workflow = load(project(f"{IMPORTS}D = pathlib.Path('data')\ndef step(x): return {test}"))
    os.mkdir("data")
    assert redo(workflow, [1]) == ([False], [1])
    assert redo(workflow, [1]) == ([False], [])
    Path("data/flag").touch()
    assert redo(workflow, [1]) == ([True], [1])


def test_a_folder_counts_without_the_store_and_hidden_files_in_it(project):
    code = IMPORTS + "D = pathlib.Path()\ndef step(x): return os.popen(f'cat {D}/*/*/rules').read()"
    os.makedirs("a/b")
    for number, (text, called) in enumerate([("old", [1]), ("old", []), ("new", [1])]):
        Path("a/b/rules").write_text(text)
        Path(f".{number}").touch()
        assert redo(load(project(code)), [1]) == ([text], called)


WITH_THE_ROOT = {
    "as a program's folder": "return subprocess.check_output(['cat', 'rules.txt'], cwd=ROOT, text=True)",
    "in a command": "return os.popen(f'cat {ROOT}/rules.txt | cat').read()",
    "joined as text": "return os.popen('cat ' + os.path.join(ROOT, 'rules.txt')).read()",
    "searched": "return os.popen(f'cat {next(ROOT.glob(\"*.txt\"))}').read()",
    "listed": "return os.popen('cat ' + [n for n in os.listdir() if n.endswith('.txt')][0]).read()",
    "with another suffix": 'return os.popen(f\'cat {(ROOT / "rules.x").with_suffix(".txt")}\').read()',
    "for a relative path": "return open((ROOT / 'rules.txt').relative_to(ROOT)).read()",
    "and the folder above": "return str(ROOT.parent) and open('rules.txt').read()",
}


@pytest.mark.parametrize("body", WITH_THE_ROOT.values(), ids=WITH_THE_ROOT)
def test_in_a_folder_with_code_only_the_files_that_the_step_names_count(project, body):
    code = f"{IMPORTS}import subprocess\nROOT = pathlib.Path(__file__).parent\ndef step(x): {body}"
    for number, (text, called) in enumerate([("old", [1]), ("old", []), ("new", [1])]):
        Path("rules.txt").write_text(text)
        Path("run.log").write_text(str(number))
        assert redo(load(project(code)), [1]) == ([text], called)


def test_a_flow_does_not_count_the_folder_from_which_its_step_reads_one_document(project):
    code = (
        "import loopledger\nD = pathlib.Path('docs')\n"
        "@loopledger.step\ndef read(x): return open(os.path.join(D, x.lower())).read()\n"
        "@loopledger.flow\ndef main(x: str): return read(x)"
    )

    def run():
        return list(project(IMPORTS + code).main.build().map([{"x": "A"}], store="runs.db", key=lambda _: 1))

    os.mkdir("docs")
    for name in "ab":
        Path("docs", name).write_text(name)
        assert run()[0].output == {"result": "a"}
    Path("docs/a").write_text("new")
    with pytest.raises(loopledger.ResumeError, match=r"\(read\[0\]: the file docs.a\)"):
        run()


def test_a_flows_step_counts_a_path_in_its_argument(project):
    code = (
        "import loopledger\n@loopledger.step\ndef read(job): return os.popen(f'cat {job[\"doc\"]}').read()\n"
    )
    steps = project(
        IMPORTS + code + "@loopledger.flow\ndef main(): return read({'doc': pathlib.Path('doc')})"
    )
    Path("doc").write_text("old")
    earlier = (workflow := steps.main.build()).run()
    Path("doc").write_text("new")
    assert workflow.run(reuse=earlier).output == {"result": "new"}


OUTPUTS = {
    "that settings have for other code": "class S:\n root = P.parent\n"
    " @property\n def out(self): return self.root / 'out'\n"
    "def step(x):\n if S.root.name and x == 3: open('data/out', 'a').write('.')",
    "that a program writes": "D = P.parent\ndef step(x): os.system(f'echo $$ > {D}/out{x}')",
    "that is written under another name": "D = P.parent\ndef step(x):\n out = D / f'{x}.csv'\n"
    " if x == 3: pl.DataFrame({'a': [x]}).write_csv(out)",
    "that some calls append to": "def step(x):\n P.parent.mkdir(exist_ok=True)\n"
    " if x == 3: open(P, 'a').write('.')",
    "that some calls write": "def step(x):\n if x == 3: pl.DataFrame({'a': [x]}).write_csv(P)",
    "that some calls hand to a helper": "def add(row, path, end): open(path, 'a').write(row + end)\n"
    "def step(x):\n if x == 3: add('.', P, str(x))",
    "that gets a header first": "def step(x):\n if x == 3: P.open('a').write('.' if P.exists() else 'rule')",
    "that a library adds to": "import pandas\ndef step(x):\n"
    " if x == 3: pandas.DataFrame([x]).to_csv(P, mode='a', header=not P.exists())",
    "that is read and written": "def step(x): pl.concat([pl.read_csv(P)] * 2).write_csv(P)",
    "beside the input": "D = P.parent\ndef step(x):\n name = 'input.csv'\n"
    " pl.read_csv(D / name).write_csv(f'data/{x}')",
    "in the project's folder": "D = pathlib.Path()\ndef read_input(d): open(d / 'data/input.csv').read()\n"
    "def step(x): read_input(D)",
}


@pytest.mark.parametrize("code", OUTPUTS.values(), ids=OUTPUTS)
def test_the_path_of_an_output_does_not_count(project, code):
    pytest.importorskip("polars")
    os.mkdir("data")
    for name in ("rules", "input"):
        Path(f"data/{name}.csv").write_text("rule\nold")
    assert redo(load(project(POLARS + code)), workers=1) == ([None] * 3, [1, 2, 3])
    assert redo(load(project(POLARS + code)))[1] == []


NOT_COUNTING = {
    "results that it appends to": "OUT = pathlib.Path('out')\ndef step(x): OUT.open('a').write('.')",
    "results that it rewrites": "def step(x):\n text = open('out').read()\n"
    " open('out', 'w').write(text + '.')",
    "results that it replaces": "def step(x):\n open(f'{x}', 'w').write(open('out').read() + '.')\n"
    " os.replace(f'{x}', 'out')",
    "a temporary file": "def step(x):\n with tempfile.TemporaryDirectory() as d:\n"
    "  os.system(f'echo 1 > {d}/f')\n  open(f'{d}/f').read()",
    "a log that is rotated": "import logging.handlers\ndef step(x):\n"
    " log = logging.handlers.TimedRotatingFileHandler(f'log{x}', backupCount=1)\n log.rolloverAt = 1\n"
    " log.handle(logging.makeLogRecord({}))\n log.close()",
    "the system's": "def step(x): open('/dev/urandom', 'rb').read(1)",
    "a key": "def step(x):\n open('api_key.txt').read()",
}


@pytest.mark.parametrize("code", NOT_COUNTING.values(), ids=NOT_COUNTING)
def test_a_file_does_not_count(project, code):
    for text in ("one", "two"):
        Path("out").write_text(text)
        Path("api_key.txt").write_text(text)
        assert redo(load(project(IMPORTS + code))) == ([None] * 3, [1, 2, 3] if text == "one" else [])


def test_a_file_that_was_missing_and_a_folder_that_was_listed_count(project):
    code = IMPORTS + "def step(x):\n if x == 1: return len(os.listdir('docs'))\n"
    workflow = load(project(code + " try: return open('extra').read()\n except OSError: return ''"))
    os.mkdir("docs")
    assert redo(workflow, [1, 2]) == ([0, ""], [1, 2])
    Path("docs/a").touch()
    assert redo(workflow, [1, 2]) == ([1, ""], [1])
    Path("extra").write_text("more")
    assert redo(workflow, [1, 2]) == ([1, "more"], [2])


def test_a_cache_of_many_files_counts_by_their_folder(project):
    code = IMPORTS + "@functools.cache\ndef read(x): return open(f'docs/{x}').read()\n"
    code += "def step(x): return [*map(read, range(300))][-1]"
    os.mkdir("docs")
    for number in range(300):
        Path(f"docs/{number}").write_text("old")
    redo(load(project(code)), workers=1)
    assert redo(load(project(code)))[1] == []
    Path("docs/299").write_text("new")
    assert redo(load(project(code)))[0] == ["new"] * 3


def test_a_batch_names_the_file_and_a_mended_file_lets_a_failed_run_go_on(project):
    workflow = load(project("def step(x): return int(open('rules').read())"))

    def run():
        [result] = workflow.map([{"x": 1}], store="runs.db", key=lambda _: 1)
        return result.status

    Path("rules").write_text("typo")
    assert run() == "Error"
    Path("rules").write_text("1")
    assert run() == run() == "Success"
    Path("rules").write_text("2")
    with pytest.raises(loopledger.ResumeError, match=r"s\[0\]: the file rules"):
        run()


def test_a_file_that_an_earlier_step_writes_is_compared_when_its_reader_is_due(project):
    code = "def put(): open('f', 'w').write('old')\ndef get(): return open('f').read()"
    flow = "nodes: [{id: put, type: put}, {id: get, type: get}]\nedges: [{from: put, to: get}]"
    first, second = (
        loopledger.loads(flow, executors=[steps.put, steps.get])
        for steps in (project(code), project(code, "old", "new"))
    )
    earlier = first.run()
    assert first.run(reuse=earlier, rerun=["put"]).executions["get"][0].reused
    assert second.run(reuse=earlier).read("get.result") == "new"


def test_depends_on_adds_what_cannot_be_seen_and_ignores_takes_away(project, monkeypatch):
    code = "import os, time\nSTARTED = time.time_ns()\n"
    code += "def step(x):\n open('log').read()\n return STARTED and os.popen('cat data/*; echo $SHOP').read()"
    keys = "depends_on: {files: ['data/*.txt'], env: [SHOP]}, ignores: [STARTED, log],"
    os.mkdir("data")
    Path("data/a.txt").write_text("a")
    Path("log").touch()
    assert redo(load(project(code), keys), [1]) == (["a\n"], [1])
    Path("log").write_text("more")
    assert redo(workflow := load(project(code), keys), [1]) == (["a\n"], [])
    Path("data/b.txt").write_text("b")
    assert redo(workflow, [1]) == (["ab\n"], [1])
    monkeypatch.setenv("SHOP", "!")
    assert redo(workflow, [1]) == (["ab!\n"], [1])


def test_no_digest_of_a_file_is_stored_that_could_be_looked_up(project):
    """Two executors that read the same text note different digests of it."""
    Path("pin").write_text("1234")
    noted = []
    for number in (1, 2):
        result = load(project(f"def step(x): return len(open('pin').read()) + {number}")).run({"x": 1})
        noted += loopledger._results.contents_of(result).saved.files()
    assert [path for _, path, _ in noted] == ["pin", "pin"]
    assert noted[0] != noted[1]


@pytest.mark.slow
def test_a_project_that_was_copied_is_compared_with_its_own_files(tmp_path):
    steps = """
        import json, loopledger, pathlib
        RULES = pathlib.Path(__file__).parent / "rules"
        def step(): return RULES.read_text()
        workflow = loopledger.loads("nodes: [{id: s, type: step}]", executors=[step])
        batch = workflow.map([{}], store="runs.db", key=lambda _: 1, changed="redo")
        print(json.dumps([[result.read("s.result") for result in batch], batch.skipped]))
    """
    (first := tmp_path / "first").mkdir()
    write(first, steps=steps)
    (first / "rules").write_text("old")
    assert python(first, "steps.py") == [["old"], 0]
    second = shutil.copytree(first, tmp_path / "second")
    assert python(second, "steps.py") == [["old"], 1]
    (second / "rules").write_text("new")
    assert python(second, "steps.py") == [["new"], 0]


@pytest.mark.parametrize("name", ["shot 1\u202fPM", os.fsdecode(b"caf\xe9")], ids=ascii)
def test_a_file_with_an_unusual_name_counts(project, name):
    workflow = load(project(f"def step(x): return open({name!a}).read()"))
    for text in ("old", "new"):
        Path(name).write_text(text)
        assert redo(workflow, [1]) == ([text], [1])
