"""Which edits of the code give a node another version, as a batch that is started again tells."""

import decimal
import importlib
import sys
import textwrap

import loopledger
import pytest

from .projects import FLOW, HELPERS, is_found, load

# The code, what is replaced in it, with what, and what the message then names.
COUNTING = {
    "body": ("def step(x): return x + 1", "+ 1", "+ 2", "the function step"),
    "a constant's type": ("def step(x): return 1", "1", "1.0", "the function step"),
    "branches swapped": (
        "def step(x): return 1 if x else 2",
        "1 if x else 2",
        "2 if x else 1",
        "function step",
    ),
    "a test negated": ("def step(x): return 1 if x else 2", "if x", "if not x", "the function step"),
    "what is caught": (
        "def step(x):\n try: x = int(x)\n except KeyError: pass\n return x",
        "KeyError",
        "OSError",
        "the function step",
    ),
    "helper": ("def h(x): return x\ndef step(x): return h(x)", "return x\n", "return -x\n", "the function h"),
    "in a comprehension": ("N = 1\ndef step(x): return [N for _ in 'a']", "N = 1", "N = 2", "the global N"),
    "global": ("RATES = {'a': [1]}\ndef step(x): return RATES['a']", "[1]", "[2]", "the global RATES"),
    "large global": ("T = [*range(999), 5]\ndef step(x): return T[-1]", "5]", "6]", "the global T"),
    "order of a dict": (
        "R = dict(a=1, b=2)\ndef step(x): return list(R)",
        "a=1, b=2",
        "b=2, a=1",
        "global R",
    ),
    "default": ("def step(x, n=1): return n", "n=1", "n=2", "the default of n"),
    "an object as a default": (
        "import textwrap\ndef step(x, w=textwrap.TextWrapper(10)): return w.width",
        "(10)",
        "(20)",
        "the default of w",
    ),
    "an object in a class": (
        "import textwrap\nN = 10\nclass K: w = textwrap.TextWrapper(N)\ndef step(x): return K.w.width",
        "N = 10",
        "N = 20",
        "K.w",
    ),
    "an object as a method's default": (
        "import textwrap\nclass K:\n def go(self, *, w=textwrap.TextWrapper(10)): return w.width\n"
        "def step(x): return K().go()",
        "(10)",
        "(20)",
        "the default of w",
    ),
    "singledispatch": (
        "import functools\n@functools.singledispatch\ndef h(x): return 0\n"
        "@h.register\ndef whole(x: int): return 1\n@h.register\ndef text(x: str): return 3\n"
        "def step(x): return h(x)",
        "return 1",
        "return 2",
        "the function whole",
    ),
    "a defaultdict's factory": (
        "import collections\nD = collections.defaultdict(lambda: 1)\ndef step(x): return D.copy()[x]",
        ": 1",
        ": 2",
        "a lambda",
    ),
    "a private default": (
        "import pydantic\nclass M(pydantic.BaseModel): _n: int = 1\ndef step(x): return M()._n",
        "= 1",
        "= 2",
        "M.__private_attributes__",
    ),
    "an extra field": (
        "import pydantic\nclass M(pydantic.BaseModel, extra='allow'): pass\nS = M(n=1)\n"
        "def step(x): return S.n",
        "n=1",
        "n=2",
        "the global S",
    ),
    "a validator's field": (
        "import pydantic\nclass M(pydantic.BaseModel):\n a: int\n b: int\n @pydantic.field_validator('a')\n"
        " @classmethod\n def v(cls, n): return -n\ndef step(x): return M(a=1, b=1).a",
        "('a')",
        "('b')",
        "M.__pydantic_decorators__",
    ),
    "closure": ("def make(n): return lambda x: n\nstep = make(1)", "(1)", "(2)", "the closure variable n"),
    "partial": ("import functools\nstep = functools.partial(lambda x, n: n, n=1)", "n=1", "n=2", "arguments"),
    "module": ("import helpers\ndef step(x): return helpers.clean(x)", "RATE = 2", "RATE = 3", "global RATE"),
    "imported late": ("def step(x):\n from helpers import clean\n return clean(x)", "x +", "x -", "clean"),
    "table": (
        "def a(): return 1\nT = {'a': a}\ndef step(x): return T['a']()",
        "n 1",
        "n 2",
        "the function a",
    ),
    "recursion": ("def f(n): return n and f(n - 1)\ndef step(x): return f(x)", "and", "or", "the function f"),
    "own decorator": (
        "def times(n): return lambda f: lambda x: n * f(x)\n@times(2)\ndef step(x): return x",
        "times(2)",
        "times(3)",
        "the closure variable n",
    ),
    "under a cache": (
        "import functools\n@functools.cache\ndef step(x): return 1",
        "n 1",
        "n 2",
        "function step",
    ),
    "under a library": (
        "import contextlib\n@contextlib.contextmanager\ndef c(): yield 1\n"
        "def step(x):\n with c() as n: return n",
        "yield 1",
        "yield 2",
        "the function c",
    ),
    "class": ("class step:\n N = 1\n def __call__(self, x): return self.N", "N = 1", "N = 2", "step.N"),
    "base class": (
        "class B:\n def __call__(self, x): return 1\nclass step(B): pass",
        "n 1",
        "n 2",
        "the function B.__call__",
    ),
    "instance": (
        "class P:\n shareable = True\n def __init__(self, n): self.set(n)\n def set(self, n): self.n = n\n"
        " def __call__(self, x): return self.n\nstep = P(1)",
        "P(1)",
        "P(2)",
        "attributes",
    ),
    "an instance with state": (
        "import loopledger\nclass P(loopledger.ResettableExecutor):\n def __init__(self, n): self.n = n\n"
        " def reset(self): pass\n def __call__(self, x): self.n += 1\nstep = P(1)",
        "P(1)",
        "P(2)",
        "attributes",
    ),
    "pool": (
        "import loopledger\nclass P(loopledger.ResettableExecutor):\n def reset(self): pass\n"
        " def __call__(self, x): return 1\nstep = loopledger.pool(lambda: P(), 2)",
        "n 1",
        "n 2",
        "P.__call__",
    ),
    "dataclass": (
        "import dataclasses\n@dataclasses.dataclass(slots=True)\nclass S:\n n: int = 1\nSET = S(5)\n"
        "def step(x): return SET.n",
        "S(5)",
        "S(6)",
        "the global SET",
    ),
    "model": (
        "from __future__ import annotations\nimport pydantic\nclass M(pydantic.BaseModel):\n"
        " n: int = pydantic.Field(1, ge=0)\ndef step(x, m: M | None = None): return x",
        "ge=0",
        "ge=1",
        "M.__pydantic_fields__",
    ),
    "enum": ("import enum\nclass E(enum.Enum): A = 1\ndef step(x): return E.A.value", "= 1", "= 2", "E.A"),
    "pattern": (
        "import re\nP = re.compile('a')\ndef step(x): return P.pattern",
        "'a'",
        "'b'",
        "the global P",
    ),
    "array": (
        "import numpy\nW = numpy.ones(3)[::2]\ndef step(x): return len(W)",
        "ones",
        "zeros",
        "global W",
    ),
    "frame": (
        "import pandas\nF = pandas.DataFrame({'a': ['x']})\ndef step(x): return len(F)",
        "'x'",
        "'y'",
        "global F",
    ),
    "C function": ("from math import sin as f\ndef step(x): return f(x)", "sin", "cos", "the global f"),
    "other object": (
        "import textwrap\nN = 5\nW = textwrap.TextWrapper(width=N)\ndef step(x): return W.fill('a')",
        "N = 5",
        "N = 6",
        "the global W",
    ),
    "a counter's start": ("n = 0\ndef step(x):\n global n\n n += 1", "n = 0", "n = 5", "the global n"),
    "beside a counter": (
        "S = dict(calls=0); S.update(rate=1)\ndef step(x):\n S['calls'] += 1\n return S['rate']",
        "rate=1",
        "rate=2",
        "the global S",
    ),
    "a prompt under a key like a secret's": (
        "P = {'reset_password': 'Terse'}\ndef step(x): return P['reset_password']",
        "Terse",
        "Kind",
        "the global P",
    ),
    "a special token": (
        "EOS_TOKEN = '</s>'\ndef step(x): return EOS_TOKEN",
        "/s",
        "/t",
        "the global EOS_TOKEN",
    ),
    "leading zeros": ("ID = '001234567'\ndef step(x): return ID", "001", "01", "the global ID"),
    "a word's number": ("V = {'token': 1}\ndef step(x): return V['token']", "1", "2", "the global V"),
    "beside a default that a step sets": (
        "C = dict(k=1)\ndef step(x):\n C.setdefault('z', 0)\n return C['k']",
        "k=1",
        "k=2",
        "the global C",
    ),
    "imported by name": (
        "import importlib\ndef step(x): return importlib.import_module('helpers').clean(x)",
        "x +",
        "x -",
        "clean",
    ),
    "looked up by name": (
        "def a(): return 1\ndef step(x): return globals()['A'.lower()]()",
        "n 1",
        "n 2",
        "the function a",
    ),
    "a variable": (
        "import os\nos.environ['SHOP'] = 'a'\ndef step(x): return os.getenv('SHOP')",
        "'a'",
        "'b'",
        "the variable SHOP",
    ),
    "a variable through a helper": (
        "import os\ndef put(v): os.environ.update(SHOP=v)\nput('a')\ndef env(n): return os.environ[n]\n"
        "def step(x): return env('SHOP')",
        "'a'",
        "'b'",
        "the variable SHOP",
    ),
    "a cache that is filled at import": (
        "import functools\ndef fill(): open('r', 'w').write('one')\nfill()\n"
        "@functools.lru_cache\ndef rules(): return open('r').read()\nrules()\ndef step(x): return rules()",
        "one",
        "two",
        "the global rules",
    ),
    "a module that is passed on": (
        "import helpers\ndef use(m): return m.RATE\ndef step(x): return use(helpers)",
        "RATE = 2",
        "RATE = 3",
        "the global RATE",
    ),
    "a module that is returned": (
        "def get():\n import helpers as h\n return h\ndef step(x): return get().RATE",
        "RATE = 2",
        "RATE = 3",
        "the global RATE",
    ),
    "a module whose name is in a global": (
        "import importlib\nM = 'helpers'\ndef step(x): return importlib.import_module(M).RATE",
        "RATE = 2",
        "RATE = 3",
        "by a computed name",
    ),
    "a module's docstring": (
        "import helpers\nhelpers.__doc__ = 'Terse'\ndef step(x): return helpers.__doc__",
        "Terse",
        "Kind",
        "the global __doc__",
    ),
    "looked up in its own module": (
        "import sys\ndef a(): return 1\ndef step(x): return getattr(sys.modules[__name__], 'A'.lower())()",
        "n 1",
        "n 2",
        "the function a",
    ),
    "in a text that is evaluated": ("N = 1\ndef step(x): return eval('N * x')", "= 1", "= 2", "the global N"),
    "in a template that gets all globals": (
        "N = 1\nT = 'Give {N}'\ndef step(x): return T.format(**globals())",
        "= 1",
        "= 2",
        "the global N",
    ),
    "in a query of a frame": (
        "import pandas\nN = 1\ndef step(x): return len(pandas.DataFrame({'a': [x]}).query('a > @N'))",
        "= 1",
        "= 0",
        "the global N",
    ),
    "a subclass that is listed": (
        "class Rule: pass\nclass Fee(Rule): n = 1\ndef step(x): return [r.n for r in Rule.__subclasses__()]",
        "= 1",
        "= 2",
        "Fee.n",
    ),
    "a member with a dunder name": (
        "N = 1\nclass K: __cfg__ = {'n': N}\ndef get(): return K.__cfg__\ndef step(x): return K and get()",
        "= 1",
        "= 2",
        "K.__cfg__",
    ),
    "a dunder member that only a library reads": (
        "import operator\nN = 1\nclass K: __cfg__ = {'n': N}\nGET = operator.attrgetter('__cfg__')\n"
        "def step(x): return GET(K)",
        "= 1",
        "= 2",
        "K.__cfg__",
    ),
    "a module whose whole name is computed": (
        "import importlib\ndef step(x): return importlib.import_module('HELPERS'.lower()).RATE",
        "RATE = 2",
        "RATE = 3",
        "by a computed name",
    ),
    "a cache with parameters that is filled at import": (
        "import functools\ndef fill(): open('r', 'w').write('one')\nfill()\n@functools.lru_cache\n"
        "def rules(name): return open(name).read()\nrules('r')\ndef step(x): return rules('r')",
        "one",
        "two",
        "the global rules",
    ),
    "a cached property that is filled at import": (
        "import functools\ndef fill(): open('r', 'w').write('one')\nfill()\nclass K:\n"
        " @functools.cached_property\n def r(self): return open('r').read()\n"
        "k = K()\nk.r\ndef step(x): return k.r",
        "one",
        "two",
        "the global k",
    ),
    "no source": ("exec('def step(x): return 1')", "n 1", "n 2", "the function step"),
}

NOT_COUNTING = {
    "comment": ("def step(x): return x", "def", "# Why.\n\n\ndef"),
    "layout": (
        "def step(x): return x and (x > 1 or 2) or 3",
        " return x and (x > 1 or",
        "\n return x and (\nx > 1\nor",
    ),
    "unrelated function": ("def other(): return 1\ndef step(x): return x", "n 1", "n 2"),
    "unrelated in a module": ("import helpers\ndef step(x): return helpers.clean(x)", "return 1", "return 2"),
    "a global named as an attribute": ("real = 1\ndef step(x): return x.real", "= 1", "= 2"),
    "a key": ("API_KEY = 'one'\ndef step(x): return len(API_KEY)", "one", "two"),
    "a vendor's key": ("OPENAI_API_KEY = 'one'\ndef step(x): return len(OPENAI_API_KEY)", "one", "two"),
    "a key in a dict": ("C = {'db': {'password': 'one'}}\ndef step(x): return len(C)", "one", "two"),
    "a key in a large dict": (
        "C = dict.fromkeys(range(99)) | {'Api_Key': 'one'}\ndef step(x): return len(C)",
        "one",
        "two",
    ),
    "a key from the environment": (
        "import os\nos.environ['SHOP_TOKEN'] = 'one-dummy'\nH = ['Bearer ' + os.environ['SHOP_TOKEN']]\n"
        "def step(x): return len(H + [os.getenv('SHOP_TOKEN')])",
        "one",
        "two",
    ),
    "unrelated in a module that is written to": (
        "import helpers\ndef step(x): helpers.UNUSED += 0",
        "return 1",
        "return 2",
    ),
    "the level of logging": (
        "import logging\nlogging.getLogger('a').setLevel(10)\ndef step(x): logging.getLogger('a').debug(x)",
        "10",
        "20",
    ),
    "a folder that is made for each start": (
        "import os, time\nOUT = f'one{time.time_ns()}'\nos.makedirs(OUT)\ndef step(x): return os.sep",
        "one",
        "two",
    ),
    "a progress bar": (
        "import rich.progress\nBAR = rich.progress.Progress()\nTASK = BAR.add_task('one')\n"
        "def step(x): BAR.advance(TASK)",
        "one",
        "two",
    ),
    "a short key that is part of a word": (
        "import os\nos.environ['SHOP_PASSWORD'] = 'test'\nW = ['la' + 'test']\ndef step(x): return W",
        "= 'test'",
        "= 'other'",
    ),
    "a password in a URL": ("URL = 'db://me:one@host'\ndef step(x): return len(URL)", "one", "two"),
}

WRITING = {
    "a private attribute": (
        "import pydantic\nclass M(pydantic.BaseModel): _n: int = 0\nS = M()\ndef step(x): S._n += 1"
    ),
    "a dunder member": "class K: __seen__ = []\ndef step(x): K.__seen__.append(len(K().__dict__))",
    "counter": "n = 0\ndef step(x):\n global n\n n += 1",
    "calls": "calls = []\ndef step(x): calls.append(x)",
    "cache": "C = {}\ndef f(k):\n if k not in C: C[k if k else 0] = k\n return C[k]\nstep = lambda x: f(x)",
    "nested": "import collections\nL = collections.defaultdict(list)\ndef step(x): L['a'].append(x)",
    "tally": "import collections\nT = collections.Counter()\ndef step(x): T['step'] += 1",
    "made on first use": "m = None\ndef step(x):\n global m\n m = m or object()",
    "closure": "def make():\n n = 0\n def step(x):\n  nonlocal n\n  n += 1\n return step\nstep = make()",
    "default": "def step(x, seen=[]): seen.append(x)",
    "partial": "import functools\nstep = functools.partial(lambda log, x: log.append(x), [])",
    "passed on": "def note(log, x): log.append(x)\nLOG = []\ndef step(x): note(LOG, x)",
    "passed by name": "def note(x, log): log.append(x)\nLOG = []\ndef step(x): note(str(x), log=LOG)",
    "another name": "LOG = []\ndef step(x):\n log = LOG\n log.append(x)",
    "function attribute": "def step(x): step.calls += 1\nstep.calls = 0",
    "another module's": "import helpers\ndef step(x): helpers.UNUSED += 1",
    "object": "class T:\n n = 0\n def add(self): self.n += 1\nt = T()\ndef step(x): t.add()",
    "namespace": "import types\ns = types.SimpleNamespace(n=0)\ndef step(x): s.n += 1",
    "class": "class step:\n made = 0\n log = []\n def __init__(self): step.made += 1\n"
    " def __call__(self, x): self.log.append(x)",
    "shared instance": "class P:\n shareable = True\n def __call__(self, x): self.last = x\nstep = P()",
    "cached": "import functools\n@functools.cache\ndef f(x): return x\ndef step(x): return f(x)",
    "a class's new attribute": "class K:\n @classmethod\n def get(cls): cls.one = 1\ndef step(x): K.get()",
    "taken from a list": "L = [1] * 9\ndef step(x): L.pop()",
    "by a library": "import heapq\nH = []\ndef step(x): heapq.heappush(H, x)",
    "a variable": "import os\nos.environ['SHOP'] = ''\ndef step(x): os.environ['SHOP'] = 'a'",
    "random": "import random\nR = random.Random(1)\ndef step(x): return R.random()",
}


@pytest.mark.parametrize(("code", "old", "new", "named"), COUNTING.values(), ids=COUNTING)
def test_an_edit_counts_and_is_named(project, tmp_path, code, old, new, named):
    assert not is_found(load(project(code)), tmp_path)
    assert is_found(load(project(code)), tmp_path)
    with pytest.raises(loopledger.ResumeError, match=f"price: [^;]*{named}"):
        is_found(load(project(code, old, new)), tmp_path)


@pytest.mark.parametrize(("code", "old", "new"), NOT_COUNTING.values(), ids=NOT_COUNTING)
def test_an_edit_does_not_count(project, tmp_path, code, old, new):
    assert old in code + HELPERS
    assert not is_found(load(project(code)), tmp_path)
    assert is_found(load(project(code, old, new)), tmp_path)


@pytest.mark.parametrize("code", WRITING.values(), ids=WRITING)
def test_what_runs_write_does_not_count(project, tmp_path, code):
    steps = project(code)
    workflow = load(steps)
    for _ in range(3):
        workflow.run()
    assert not is_found(workflow, tmp_path)
    assert is_found(workflow, tmp_path)
    assert is_found(load(steps), tmp_path)
    assert is_found(load(project(code)), tmp_path)


@pytest.mark.parametrize("line", ["import helpers", "from helpers import RATE"])
def test_a_librarys_setting_counts_in_a_module_that_is_imported(project, tmp_path, line):
    def is_found_with(digits):
        code = f"{line}\nfrom decimal import Decimal\ndef step(x): return str(Decimal(x) / 3)"
        with decimal.localcontext():
            steps = project(code, "UNUSED = 1", f"import decimal\ndecimal.getcontext().prec = {digits}")
            return is_found(load(steps), tmp_path)

    assert not is_found_with(4)
    assert is_found_with(4)
    with pytest.raises(loopledger.ResumeError, match="price: the statements that set up its libraries"):
        is_found_with(5)


READING_A_VARIABLE = {
    "by its beginning": "def step(x): return os.getenv(f'SHOP_{\"name\".upper()}')",
    "by its ending": "def step(x): return os.getenv('shop'.upper() + '_NAME')",
    "from two parts": "A = 'SHOP'\ndef get(b): return os.getenv(f'{A}_{b}')\ndef step(x): return get('NAME')",
    "in small letters": "def get(name): return os.getenv(name.upper())\ndef step(x): return get('shop_name')",
    "among all": "def step(x): return [v for k, v in os.environ.items() if k.startswith('SHOP_')]",
    "from a list": "NAMES = ['SHOP_NAME']\ndef step(x): return [os.getenv(each) for each in NAMES]",
    "under another name": "from os import getenv as env\ndef step(x): return env('SHOP_NAME')",
    "from a mapping under another name": "ENV = os.environ\ndef step(x): return ENV['SHOP_NAME']",
    "from a default": "def step(x, env=os.environ): return env['SHOP_NAME']",
    "in a path": "def step(x): return os.path.expandvars('${SHOP_NAME}/rules')",
}


@pytest.mark.parametrize("code", READING_A_VARIABLE.values(), ids=READING_A_VARIABLE)
def test_a_variable_counts_however_it_is_named(project, tmp_path, monkeypatch, code):
    def is_found_with(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return is_found(load(project(f"import os\n{code}")), tmp_path)

    assert not is_found_with(SHOP_NAME="a")
    assert is_found_with(SHOP_API_KEY="dummy", UNRELATED="b", _="python")
    with pytest.raises(loopledger.ResumeError, match="price: the variable SHOP_NAME"):
        is_found_with(SHOP_NAME="b")


def test_modules_that_may_be_imported_count_and_are_not_run(project, tmp_path):
    code = (
        "from importlib import import_module\n"
        "def step(x): return getattr(import_module(f'shop_rules.rule{x}'), 'script')"
    )
    (tmp_path / "shop_rules").mkdir()
    for script in ("script.py", "shop_rules/rule2.py"):
        (tmp_path / script).write_text("open('has run', 'w').close()")
    (tmp_path / "shop_rules/rule1.py").write_text("script = 1")
    try:
        assert not is_found(load(project(code)), tmp_path)
        assert is_found(load(project(code)), tmp_path)
        (tmp_path / "shop_rules/rule1.py").write_text("script = 2")
        with pytest.raises(loopledger.ResumeError, match="price: the modules that it imports by a computed"):
            is_found(load(project(code)), tmp_path)
    finally:
        for name in ("shop_rules", "shop_rules.rule1"):
            sys.modules.pop(name, None)
    assert not (tmp_path / "has run").exists()


def test_a_file_that_is_edited_after_the_import_counts_as_it_was(project, tmp_path):
    code = "import textwrap\nW = textwrap.TextWrapper(width=5)\ndef step(x): return W.fill('a') * 5"
    steps = project(code)
    workflow = load(steps)
    (tmp_path / "steps.py").write_text(code.replace("5", "6"))
    assert not is_found(workflow, tmp_path)
    assert is_found(load(steps), tmp_path)
    assert is_found(load(project(code)), tmp_path)


def test_a_global_that_is_assigned_after_the_load_counts(project, tmp_path):
    steps = project("RATE = 1\ndef step(x): return RATE")
    workflow = load(steps)
    assert not is_found(workflow, tmp_path)
    steps.RATE = 2
    with pytest.raises(loopledger.ResumeError, match="price: the global RATE"):
        is_found(workflow, tmp_path)


def test_a_notebooks_cells_are_its_source(tmp_path):
    def notebook(*cells):
        namespace = {"__name__": "__main__", "_ih": list(cells)}
        for cell in cells:
            exec(cell, namespace)
        return loopledger.loads(FLOW, executors=[namespace["step"]])

    narrow, wide = (f"import textwrap; W = textwrap.TextWrapper(width={n})" for n in (5, 6))
    step = "def step(x): return W.fill(textwrap.dedent('a'))"
    assert not is_found(notebook(narrow, step), tmp_path)
    assert is_found(notebook(wide, f"import textwrap\n{step}", "other = 1", narrow), tmp_path)
    with pytest.raises(loopledger.ResumeError, match="price: the global W"):
        is_found(notebook(narrow, step, wide), tmp_path)


def test_a_written_version_replaces_the_code(project, tmp_path):
    code, flow = "def step(x): return 1", FLOW.replace("type:", "version: 1, type:")
    assert not is_found(load(project(code), flow), tmp_path)
    assert is_found(load(project(code, "1", "2"), flow), tmp_path)
    with pytest.raises(loopledger.ResumeError, match="price: its `version`"):
        is_found(load(project(code), flow.replace("version: 1", "version: b")), tmp_path)


def test_data_of_any_depth_and_with_cycles(project, tmp_path):
    code = textwrap.dedent("""
        DEEP = bottom = [1]
        for _ in range(20_000): DEEP = [DEEP]
        bottom.append(DEEP)
        def step(x): return len(DEEP)
    """)
    assert not is_found(load(project(code)), tmp_path)
    with pytest.raises(loopledger.ResumeError, match="the global DEEP"):
        is_found(load(project(code, "[1]", "[2]")), tmp_path)


def test_neither_the_store_nor_the_message_has_a_value(project, tmp_path):
    code = "WORD = 'open sesame'\ndef step(x): return len(WORD)"
    is_found(load(project(code)), tmp_path)
    with pytest.raises(loopledger.ResumeError, match="the global WORD") as refusal:
        is_found(load(project(code, "open", "shut")), tmp_path)
    assert "sesame" not in str(refusal.value)
    assert not any(b"sesame" in file.read_bytes() for file in tmp_path.glob("runs.db*"))


def test_an_installed_package_counts_only_if_the_executor_is_in_it(tmp_path, monkeypatch):
    packages = tmp_path / "site-packages"
    packages.mkdir()
    monkeypatch.syspath_prepend(packages)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def install(own, other):
        (packages / "own.py").write_text(f"import other\nN = {own}\ndef step(x): return other.f() + N")
        (packages / "other.py").write_text(f"def f(): return {other}")
        importlib.invalidate_caches()
        module = importlib.import_module("own")
        del sys.modules["own"], sys.modules["other"]
        return load(module)

    assert not is_found(install(1, 1), tmp_path)
    assert is_found(install(1, 2), tmp_path)
    with pytest.raises(loopledger.ResumeError, match="price: the global N"):
        is_found(install(2, 1), tmp_path)


def test_an_object_that_cannot_be_looked_into_does_no_harm(project, tmp_path):
    code = "class Odd:\n __dict__ = property(lambda self: 1 / 0)\nODD = Odd()\ndef step(x): return bool(ODD)"
    assert not is_found(load(project(code)), tmp_path)
    assert is_found(load(project(code)), tmp_path)
