"""Objects that people keep in globals, and a program that prints the version of a step that uses each.

A case is the code that makes `X`, what an edit replaces in it and with what, and how the step uses `X`.
"""

import importlib
import importlib.util
import json
import re
import sys
import warnings
from pathlib import Path

import loopledger

FIT = "[[0.0], [1.0], [2.0], [3.0]], [0, 0, 1, 1]"
MODEL = "import pydantic\nclass M(pydantic.BaseModel):\n n: int = pydantic.Field(1, ge=0)\n"
CLIENT = "api_key=os.environ['SERVICE_API_KEY'], base_url='http://127.0.0.1:1/v1'"
DJANGO = """import django, django.conf, django.db.models
if not django.conf.settings.configured:
 django.conf.settings.configure(DATABASES={'default': {'ENGINE': 'django.db.backends.sqlite3', 'NAME': '/'}})
 django.setup()
class Order(django.db.models.Model):
 size = django.db.models.IntegerField()
 class Meta: app_label = 'shop'
"""

CASES = {
    # Python's own
    "pattern": ("import re\nX = re.compile('a', re.I)", "re.I", "re.M", "X.match('a')"),
    "template": ("import string\nX = string.Template('$a!')", "!", "?", "X.substitute(a=1)"),
    "wrapper": ("import textwrap\nX = textwrap.TextWrapper()\nX.width = 5", "5", "6", "X.fill('a')"),
    "config parser": (
        "import configparser\nX = configparser.ConfigParser()\nX.read_dict({'a': {'k': 1}})",
        "1",
        "2",
        "X['a']['k']",
    ),
    "arguments": (
        "import argparse\nP = argparse.ArgumentParser()\nP.add_argument('-n', default=1)\n"
        "X = P.parse_args([])",
        "=1",
        "=2",
        "X.n",
    ),
    "chain map": ("import collections\nX = collections.ChainMap({'a': 1}, {'b': 2})", "2", "3", "X['a']"),
    "counter": ("import collections\nX = collections.Counter('aab')", "aab", "abb", "X['a']"),
    "read-only view": ("import types\nX = types.MappingProxyType({'a': 1})", "1", "2", "X['a']"),
    "set of words": ("X = {f'w{n}' for n in range(500)} | {('a', frozenset('bc'))}", "bc", "bd", "len(X)"),
    "rows": ("X = [{'id': n, 'tags': {'a', str(n)}} for n in range(500)]", "'a'", "'b'", "len(X)"),
    "decimal context": ("import decimal\nX = decimal.Context(prec=5)", "5", "6", "X.divide(1, 3)"),
    "moment": (
        "import datetime, zoneinfo\n"
        "X = datetime.datetime(2024, 1, 1, tzinfo=zoneinfo.ZoneInfo('Asia/Tokyo'))",
        "Tokyo",
        "Seoul",
        "X.utcoffset()",
    ),
    "path in the project": (
        "import pathlib\nX = pathlib.Path(__file__).parent / 'a'",
        "'a'",
        "'b'",
        "X.name",
    ),
    "getter": ("import operator\nX = operator.itemgetter(0)", "0", "1", "X('ab')"),
    "encoder": ("import json\nX = json.JSONEncoder(indent=1)", "1", "2", "X.encode([1])"),
    "seeded generator": ("import random\nX = random.Random(1)", "1", "2", "X.random()"),
    "shared generator": ("import random as X\nSEED = 1\nX.seed(SEED)", "= 1", "= 2", "X.random()"),
    "function of that": ("from random import choice as X, seed\nseed(1)", "1", "2", "X('ab')"),
    "connection": (
        "import sqlite3\nX = sqlite3.connect(':memory:')\nX.execute('create table t as select 1')",
        "select 1",
        "select 2",
        "X.execute('select * from t').fetchall()",
    ),
    "object with a lock": (
        "import threading\nclass K:\n def __init__(self, n): self.n, self.lock = n, threading.Lock()\n"
        "def make(): return K(1)\nX = make()",
        "K(1)",
        "K(2)",
        "X.n",
    ),
    "cached property": (
        "import functools\nclass K:\n n = 1\n @functools.cached_property\n def m(self): return object()\n"
        "X = K()\nif os.environ['PYTHONHASHSEED'] == '1': X.m",
        "n = 1",
        "n = 2",
        "X.m",
    ),
    # Arrays and tables
    "array": ("import numpy\nX = numpy.arange(12.0).reshape(3, 4).T", "(3, 4)", "(4, 3)", "X.sum()"),
    "masked array": ("import numpy\nX = numpy.ma.array([1, 2], mask=[0, 1])", "[0, 1]", "[1, 0]", "X.sum()"),
    "numpy generator": ("import numpy\nX = numpy.random.default_rng(1)", "1", "2", "X.random()"),
    "memory map": (
        "import numpy\nnumpy.save(__file__, numpy.arange(9))\n"
        "X = numpy.load(__file__ + '.npy', mmap_mode='r')[2:]",
        "arange(9)",
        "ones(9, int)",
        "X[0]",
    ),
    "sparse matrix": ("import scipy.sparse\nX = scipy.sparse.csr_array([[0, 1]])", "0, 1", "1, 0", "X.sum()"),
    "pandas frame": (
        "import pandas\nX = pandas.DataFrame({'a': ['x', 'y'], 'b': [1, 2]})\nX['c'] = X.b * 2",
        "'y'",
        "'z'",
        "X.loc[0], X.values, X.groupby('a').sum(), X.a.str.upper()",
    ),
    "categories": (
        "import pandas\nX = pandas.Series(pandas.Categorical(['a'], categories=['a', 'b'], ordered=True))",
        "'a', 'b'",
        "'b', 'a'",
        "X.max()",
    ),
    "polars frame": ("import polars\nX = polars.DataFrame({'a': ['x', 'y']})", "'y'", "'z'", "X.sort('a')"),
    "polars expression": ("import polars\nX = polars.col('a') * 2", "2", "3", "str(X)"),
    "arrow table": ("import pyarrow\nX = pyarrow.table({'a': ['x', None]})", "'x'", "'z'", "X.to_pylist()"),
    "image": ("import PIL.Image\nX = PIL.Image.new('L', (2, 2), 7)", "7", "8", "X.getpixel((0, 0))"),
    # Fitted estimators
    "regression": (
        f"import sklearn.linear_model as lm\nX = lm.LogisticRegression()\nX.fit({FIT})",
        "0, 0, 1",
        "0, 1, 1",
        "X.predict([[1.0]])",
    ),
    "forest": (
        f"import sklearn.ensemble as e\nX = e.RandomForestClassifier(3, random_state=0).fit({FIT})",
        "0, 0, 1",
        "0, 1, 1",
        "X.predict([[1.0]])",
    ),
    "text pipeline": (
        "from sklearn import feature_extraction as f, naive_bayes, pipeline\n"
        "X = pipeline.make_pipeline(f.text.TfidfVectorizer(stop_words=['the']), "
        "naive_bayes.MultinomialNB())\n"
        "X.fit(['the good token', 'the bad'], [1, 0])",
        "good",
        "fine",
        "X.predict(['good'])",
    ),
    # Models and settings
    "pydantic instance": (MODEL + "X = M(n=3)", "n=3", "n=4", "X.model_dump()"),
    "pydantic class": (MODEL + "X = M", "ge=0", "ge=1", "X(n=1).n, X.model_json_schema()"),
    "type adapter": (MODEL + "X = pydantic.TypeAdapter(list[M])", "ge=0", "ge=1", "X.validate_python([{}])"),
    "settings": (
        "import pydantic, pydantic_settings\nclass S(pydantic_settings.BaseSettings):\n"
        " service_api_key: str\n"
        " other: pydantic.SecretStr\n rate: int = 1\nX = S(rate=3, other=os.urandom(4).hex())",
        "=3",
        "=4",
        "X.rate",
    ),
    "cached settings": (
        "import functools, pydantic_settings\nclass S(pydantic_settings.BaseSettings):\n shop_rate: int\n"
        "@functools.lru_cache\ndef X(): return S()\nos.environ['SHOP_RATE'] = '1'",
        "'1'",
        "'2'",
        "X().shop_rate",
    ),
    "attrs factory": (
        "import attrs\n@attrs.define\nclass X:\n tags: list = attrs.Factory(lambda: ['a'])",
        "'a'",
        "'b'",
        "X().tags",
    ),
    "dataclass factory": (
        "import dataclasses as d\n@d.dataclass\nclass X:\n"
        " tags: list = d.field(default_factory=lambda: ['a'])",
        "'a'",
        "'b'",
        "X().tags",
    ),
    "schema validator": (
        "import jsonschema\nX = jsonschema.Draft202012Validator({'maximum': 1})",
        ": 1",
        ": 2",
        "X.is_valid(1)",
    ),
    # Prompts, agents and clients
    "prompt template": (
        "from langchain_core.prompts import PromptTemplate\n"
        "X = PromptTemplate.from_template('Be terse: {a}')",
        "terse",
        "kind",
        "X.format(a=1)",
    ),
    "chain": (
        "from langchain_core import prompts, runnables\n"
        "X = prompts.ChatPromptTemplate([('user', '{a}')]) | runnables.RunnableLambda(lambda m: 1)",
        "m: 1",
        "m: 2",
        "X.invoke({'a': 1})",
    ),
    "jinja template": ("import jinja2\nX = jinja2.Template('{{ a }}!')", "!", "?", "X.render(a=1)"),
    "jinja environment": (
        "import jinja2\nX = jinja2.Environment(loader=jinja2.DictLoader({'t': '{{ 1 | f }}'}))\n"
        "X.filters['f'] = lambda n: n + 1",
        "n + 1",
        "n + 2",
        "X.get_template('t').render()",
    ),
    "agent's tool": (
        "import pydantic_ai\nX = pydantic_ai.Agent('test')\n@X.tool_plain\ndef rate() -> int: return 1",
        "return 1",
        "return 2",
        "X.run_sync('a').output",
    ),
    "openai client": (f"import openai\nX = openai.OpenAI({CLIENT})", "/v1", "/v2", "X.chat.completions"),
    "anthropic client": (f"import anthropic\nX = anthropic.Anthropic({CLIENT})", "/v1", "/v2", "X.messages"),
    "httpx client": (
        "import httpx\nX = httpx.Client(base_url='http://127.0.0.1:1/v1', "
        "headers={'Authorization': 'Bearer ' + os.urandom(8).hex()})",
        "/v1",
        "/v2",
        "X.build_request('GET', '/')",
    ),
    "requests session": (
        "import requests\nX = requests.Session()\n"
        "X.headers.update({'Accept-Language': 'en', 'Authorization': os.environ['SERVICE_API_KEY']})",
        "'en'",
        "'de'",
        "X.prepare_request(requests.Request('GET', 'http://127.0.0.1:1'))",
    ),
    "retrying function": (
        "import tenacity\n@tenacity.retry(stop=tenacity.stop_after_attempt(2))\ndef X(): return 1",
        "(2)",
        "(3)",
        "X()",
    ),
    # Databases
    "engine": (
        "import sqlalchemy\nX = sqlalchemy.create_engine(f'sqlite:///{__file__}.one')",
        "one",
        "two",
        "X.connect().execute(sqlalchemy.text('select 1')).all()",
    ),
    "mapped class": (
        "from sqlalchemy import orm, select\nclass Base(orm.DeclarativeBase): pass\nclass X(Base):\n"
        " __tablename__ = 't'\n id: orm.Mapped[int] = orm.mapped_column(primary_key=True, default=1)",
        "=1",
        "=2",
        "str(select(X).where(X.id > 1))",
    ),
    # Its database can't be opened, so a query would raise.
    "query set": (DJANGO + "X = Order.objects.filter(size=1)", "size=1", "size=2", "str(X.query)"),
}


def is_installed(case):
    lines = re.findall(r"^(?:import (.*)|from (\w+))", CASES[case][0], re.MULTILINE)
    names = (re.match(r"\w+", name)[0] for line in lines for name in "".join(line).split(", "))
    return all(map(importlib.util.find_spec, names))


def versions(case, is_edited):
    """The step's version, and what it is in a second load, once steps have used the object."""
    code, old, new, use = CASES[case]
    assert old in code, case
    # The object stands in a module of its own, as prompts and models usually do.
    imports = "".join(re.findall(r"^(?:import|from) .*\n", code, re.MULTILINE))
    Path("things.py").write_text("import os\n" + (code.replace(old, new) if is_edited else code))
    step = f"\ndef step():\n {use}\n"
    is_library = case in ("shared generator", "function of that")
    Path("steps.py").write_text(
        Path("things.py").read_text() + step if is_library else f"{imports}from things import X{step}"
    )
    for name in ("things", "steps"):
        sys.modules.pop(name, None)
    importlib.invalidate_caches()
    steps = importlib.import_module("steps")
    results = [loopledger.loads("nodes: [{id: s, type: step}]", executors=[steps.step]).run() for _ in "12"]
    return [result.executions["s"][0].version for result in results]


if __name__ == "__main__":
    sys.dont_write_bytecode = True
    sys.path.insert(0, "")
    warnings.simplefilter("ignore")
    edits = [False, True] if sys.argv[1] == "edit" else [False]
    cases = filter(is_installed, sys.argv[2:] or CASES)
    print(json.dumps({case: [versions(case, is_edited) for is_edited in edits] for case in cases}))
