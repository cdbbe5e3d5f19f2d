"""Writes the samples of release 0.1.0. They are never made again: each release adds its own folder.

With that release installed, in `tests/`: python -m released.make_0_1
"""

import gzip
import json
import multiprocessing
import shutil
import socket
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import loopledger
from loopledger import Checkpoint, Store

from .flows import NOTE, answer, fail_at, finish, go_on, kill_at, load, shown

FOLDER = Path(__file__).with_name("stored") / loopledger.__version__

# By run id: the workflow, what stops it, and how many of its pauses are answered.
RUNS = {
    "finished": ("order", fail_at(None), 4),
    "paused-in-children": ("order", fail_at(None), 1),
    "paused-in-a-tool": ("order", fail_at(None), 3),
    "failed": ("order", fail_at("add 2"), 0),
    "failed-in-a-child": ("order", fail_at("book 3"), 1),
    "failed-in-a-condition": ("order", fail_at(None), 0),
    "changed-input": ("order", fail_at(None), 0),
    "killed": ("order", kill_at("add 2"), 0),
    "killed-in-a-child": ("order", kill_at("book 3"), 1),
    "killed-in-a-tool": ("order", kill_at("hold"), 3),
    "window-finished": ("long", fail_at(None), 1),
    "window-paused": ("long", fail_at(None), 0),
    "window-killed": ("long", kill_at("step 1098"), 0),
}


def run(run_id, path):
    socket.gethostname = lambda: "sample"
    name, stop, pauses = RUNS[run_id]
    workflow = load(name, [], stop)
    # Without a limit, the condition of the loop fails.
    input = {"note": NOTE} | ({} if run_id in ("failed-in-a-condition", "changed-input") else {"limit": 100})
    result = workflow.run(input, store=path, run_id=run_id, check=False)
    if run_id == "changed-input":
        result = workflow.resume(run_id, store=path, input={"limit": 50})
    answer(workflow, result, pauses)


def write(name, data):
    with (FOLDER / f"{name}.gz").open("xb") as file:
        file.write(gzip.compress(data, mtime=0))


def make(path):
    for run_id in RUNS:
        process = multiprocessing.Process(target=run, args=(run_id, path))
        process.start()
        process.join()
        assert process.exitcode == 0
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    write("store.db", Path(path).read_bytes())

    store = Store(shutil.copy(path, f"{path}.copy"))
    runs, checkpoints = {}, {}
    for info in store.runs():
        result = store.result(info.run_id)
        runs[info.run_id] = {"info": list(info), "shown": shown(result)}
        if result.checkpoint:
            text = result.checkpoint.to_json()
            end = finish(info.workflow, Checkpoint.from_json(text))
            checkpoints[info.run_id] = {"workflow": info.workflow, "text": text, "end": end}
            runs[info.run_id]["end"] = finish(info.workflow, info.run_id, store=store)
    finished = store.result("finished")
    text = finished.rewind(finished.executions["agent"][0].short_id).to_json()
    end = finish("order", Checkpoint.from_json(text), run_id="rewound")
    checkpoints["rewound"] = {"workflow": "order", "text": text, "end": end}

    session, chats = load("chat", []).as_agent().session(), {}
    for name, message in {"paused": "grüße \ud83d", "answered": '{"$": 1}', "paused-again": "again"}.items():
        session.send(message)
        chats[name] = {"text": session.to_json(), "end": go_on(session.to_json())}

    for name, samples in {"runs": runs, "checkpoints": checkpoints, "chats": chats}.items():
        write(f"{name}.json", json.dumps(samples).encode())


if __name__ == "__main__":
    FOLDER.mkdir()
    with tempfile.TemporaryDirectory() as folder:
        make(f"{folder}/runs.db")
