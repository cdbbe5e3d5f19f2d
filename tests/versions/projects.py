"""A user's folder of modules, in which a node's version is worked out by a process of its own."""

import json
import os
import subprocess
import sys
import textwrap
import warnings

import loopledger

FLOW = """
nodes:
  - {id: price, type: step, config: {variables: {x: 1}}}
"""

HELPERS = """
RATE = 2
UNUSED = 1
def clean(x): return x + RATE
def unrelated(): return 1
"""

LOADING = f"""
import loopledger
def load(step):
    return loopledger.loads({FLOW!r}, executors={{"step": step}})
def version(workflow):
    result = workflow.run()
    return result.executions["price"][0].version
"""


def load(steps, flow=FLOW):
    with warnings.catch_warnings(action="ignore"):
        return loopledger.loads(flow, executors={"step": steps.step})


def is_found(workflow, folder):
    batch = workflow.map([{}], store=folder / "runs.db", key=lambda _: "one")
    assert [result.error for result in batch] == [None]
    return batch.skipped == 1


def write(folder, **modules):
    for name, text in {"loading": LOADING, **modules}.items():
        (folder / f"{name}.py").write_text(textwrap.dedent(text))


def python(folder, *arguments, seed=0, **variables):
    paths = os.pathsep.join([str(folder), *sys.path])
    environment = {**os.environ, "PYTHONHASHSEED": str(seed), "PYTHONPATH": paths, **variables}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True, timeout=240
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
