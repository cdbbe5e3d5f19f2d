"""After random edits to a small project, a run that reuses the last one equals a fresh run."""

import os
import random
from pathlib import Path

import loopledger
import pytest

CODE = """
import dataclasses, functools, json, os, re, string
import helpers

@dataclasses.dataclass
class Settings:
    scale: int = {default}
    shift: int = 0

SETTINGS = Settings(shift={constant})
TABLE = json.load(open("table.json"))
WORDS = string.Template("$a-{template}")
SEEN, KEPT = [], {{}}

@functools.cache
def rules(name):
    return open(name).read()

def parse(item):
    SEEN.append(item)
    return item * {code} + TABLE["k"] + helpers.RATE

def check(n):
    KEPT.setdefault("limits", None)
    KEPT["limits"] = KEPT["limits"] or open("limits").read()
    return WORDS.substitute(a=n) + KEPT["limits"] + rules("rules")

def read(item):
    return open(f"doc{{item}}").read()

def place(ctx):
    return ctx.frame

def total(results):
    return [SETTINGS.scale, SETTINGS.shift, os.getenv("SHOP"), len(results)]
"""

FLOW = """
name: project
nodes:
  - {id: each, type: iterator, config: {items: input.items, subgraph: one}}
  - {id: total, type: total, config: {variables: {results: each.results}}}
  - {id: done, type: response, config: {output: {each: each.results, total: total.result}}}
edges: [{from: each, to: total}, {from: total, to: done}]
subgraphs:
  one:
    nodes:
      - {id: parse, type: parse, config: {variables: {item: input.item}}}
      - {id: check, type: check, config: {variables: {n: parse.result}}}
      - {id: read, type: read, config: {variables: {item: input.item}}}
      - {id: place, type: place}
      - {id: out, type: response, config: {output: {a: check.result, b: read.result, c: place.result}}}
    edges: [{from: parse, to: check}, {from: check, to: read},
            {from: read, to: place}, {from: place, to: out}]
"""

IN_CODE = ("default", "constant", "template", "code", "helper")
KEPT_FILES = ("table.json", "rules", "limits")
DOCUMENTS = [f"doc{item}" for item in range(5)]


def write_files(state, names):
    for name in names:
        Path(name).write_text(f'{{"k": {state[name]}}}')


def start(project, state):
    """Imports the project anew, as a new process would."""
    write_files(state, KEPT_FILES)
    steps = project(CODE.format(**state), "RATE = 2", f"RATE = {state['helper']}")
    executors = [steps.parse, steps.check, steps.read, steps.place, steps.total]
    return steps, loopledger.loads(FLOW, executors=executors)


def edit_items(items, rng):
    action = rng.choice(["insert", "remove", "shuffle"])
    if action == "insert" or not items:
        items.insert(rng.randint(0, len(items)), rng.randrange(len(DOCUMENTS)))
    elif action == "remove":
        items.pop(rng.randrange(len(items)))
    else:
        rng.shuffle(items)


@pytest.mark.parametrize("seed", range(int(os.environ.get("LOOPLEDGER_PROJECTS", 6))))
def test_reuse_and_redo_equal_a_fresh_run(project, seed):
    rng, items = random.Random(seed), [0, 1, 1, 2]
    state = dict.fromkeys([*IN_CODE, *KEPT_FILES, *DOCUMENTS], 1)
    write_files(state, DOCUMENTS)
    steps, workflow = start(project, state)
    last, is_stored = workflow.run({"items": items}), False
    with loopledger.Store("runs.db") as store:
        for _ in range(15):
            edit = rng.choice(
                [*state, "items", "items", "variable", "in place", "assigned", "nothing", "nothing"]
            )
            value = rng.randint(1, 3)
            if edit in DOCUMENTS:
                write_files(state := state | {edit: value}, [edit])
            elif edit in state:
                steps, workflow = start(project, state := state | {edit: value})
            elif edit == "items":
                edit_items(items, rng)
            elif edit == "variable":
                os.environ["SHOP"] = str(value)
            elif edit == "in place":
                steps.TABLE["k"] = value
            elif edit == "assigned":
                steps.SETTINGS = steps.Settings(value)

            last = workflow.run({"items": items}, reuse=last)
            batch = workflow.map([{"items": items}], store=store, key=lambda _: "k", changed="redo")
            [redone] = batch
            assert last.output == redone.output == workflow.run({"items": items}).output, edit
            if edit == "nothing":
                assert last.executions["each"][0].reused
                assert batch.skipped == is_stored
            is_stored = True
