"""Writes the samples of release 0.2.0. They are never made again: each release adds its own folder.

With that release and PostgreSQL installed, in `tests/`: python -m released.make_0_2
"""

import gzip
import json
import multiprocessing
import os
import re
import runpy
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from itertools import count
from pathlib import Path

import loopledger.testing
from loopledger import Checkpoint, Store, Worker
from loopledger._stores import owners
from stores.processes import wait_until
from stores.server import running_server, sql

from . import flows, make_0_1, samples, values
from .flows import NOTE, answer, fail_at, kill_at
from .flows_0_2 import EACH, EACH_FILES, events, finish, go_on, listed, load, pending, shown, work

FOLDER = samples.FOLDER / "0.2.0"
CENTURY_S = 100 * 365 * 86_400
TAGS = {"user": "7", "plan": "grüße"}

ORDINARY = [run_id for run_id in make_0_1.RUNS if run_id not in ("window-finished", "window-killed")]
WITH_EVENTS = ["started-finished", "started-paused", "started-refused", "started-failed", "expired"]
WITH_EVENTS += ["cancelled-while-paused"]
FOR_A_WORKER = ["queued", "started-answered", "started-killed"]

# By id: the workflow, its messages, what stops the last turn, and the message that a test sends next.
CHATS = {
    "plain": ("desk", ["grüße \ud83d", '{"$": 1}'], fail_at(None), "more"),
    "tools": ("desk", ["hello", "look", "thanks"], fail_at(None), "more"),
    "approval": ("desk", ["look", "pay"], fail_at(None), "more"),
    "approval-and-talk": ("desk", ["pay", "any news?"], fail_at(None), "more"),
    "question": ("chat", ["one", "two", "three"], fail_at(None), "more"),
    "failed-turn": ("desk", ["hello", "look"], fail_at("model after tool"), "more"),
    "killed-turn": ("desk", ["hello", "look"], kill_at("model after tool"), "look"),
}


def in_a_process(function, *arguments):
    process = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    process.start()
    process.join()
    assert process.exitcode == 0, (function, arguments)


def write(name, data):
    with (FOLDER / f"{name}.gz").open("xb") as file:
        file.write(gzip.compress(data if isinstance(data, bytes) else json.dumps(data).encode(), mtime=0))


def add_plain_runs(where):
    order, refund = load("order", []), load("refund", [])
    input = {"note": NOTE, "limit": 100}
    lines = flows.ORDER.splitlines(keepends=True)
    older = "".join(line for line in lines if "never" not in line)
    for run_id, pauses in {"upgraded-finished": 4, "upgraded-paused": 1}.items():
        flows.TEXTS["order"] = older
        load("order", []).run(input, store=where, run_id=run_id, tags={"user": "8"})
        flows.TEXTS["order"] = flows.ORDER
        answer(order, order.resume(run_id, store=where, upgrade=True, tags={"stage": "2"}), pauses)
    refund.resume(refund.run(store=where, run_id="original", tags=TAGS), {"amount": 1})
    refund.resume(refund.run(store=where, run_id="reused", reuse="original"), {"amount": 1})
    refund.run(store=where, run_id="reusing", reuse="original")
    refund.run(store=where, run_id="with-deps", deps="deps")
    refund.run({"nap": 2}, store=where, run_id="timed-out", timeout=1, check=False)
    refund.run(store=where, run_id="deleted")
    Store(where).delete("deleted")
    values.load().run(store=where, run_id="values")

    batch = [{"key": "key-a", "n": 2}, {"key": "key-b", "n": 3}, {"key": "key-failed"}]
    for first in (2, 4, 5):
        batch[0]["n"] = first
        list(load("squares", []).map(batch, store=where, key=lambda input: input["key"], changed="redo"))


def add_lines(where, folder):
    os.chdir(folder)
    for name, text in EACH_FILES.items():
        Path(name).write_text(text)
    sys.argv = ["loopledger", *EACH, *(["--store", where] if "://" in where else [])]
    runpy.run_module("loopledger", run_name="__main__")


def add_started_runs(where):
    store, refund, hurry = Store(where), load("refund", []), load("hurry", [])
    with Worker(store, [refund, hurry]):
        for state in ("finished", "paused", "refused", "failed", "killed", "answered"):
            store.wait(refund.start(store=store, run_id=f"started-{state}", tags=TAGS))
        store.answer("started-finished", {"amount": 1}, pause="ask[0]")
        store.answer("started-refused", {}, pause="ask[0]")
        store.cancel(store.wait(refund.start(store=store, run_id="cancelled-while-paused")).run_id)
        refund.start({"nap": CENTURY_S}, store=store, run_id="sleeping")
        hurry.start(store=store, run_id="expired")
        wait_until(lambda: store.result("expired").status == "Success", pause=0.1)
        wait_until(
            lambda: not (store.runs(workflow="refund", status="Queued") or store.runs(status="Running"))
        )
        store.wait("started-finished")
        assert store.wait("started-refused").pending and store.pending("started-refused")[0].refusal
    store.answer("started-failed", {"amount": 1}, pause="ask[0]")
    with Worker(store, [load("refund", [], fail_at("count 1"))]):
        assert store.wait("started-failed").status == "Error"
    store.answer("started-killed", {"amount": 1}, pause="ask[0]")


def crash_a_worker(where):
    Worker(where, [load("refund", [], kill_at("count 1"))]).run()


def add_work_to_do(where):
    store, refund = Store(where), load("refund", [])
    store.answer("started-answered", {"amount": 1}, pause="ask[0]")
    refund.start(store=store, run_id="queued", tags={"user": "8"}, timeout=600, token_budget=1000)
    store.cancel(refund.start(store=store, run_id="cancelled-while-queued"))
    load("patient", []).run(store=store, run_id="with-a-deadline")
    load("hurry", []).run(store=store, run_id="overdue")
    time.sleep(0.6)


def talk(id, place, **options):
    name, messages, stop, _ = CHATS[id]
    is_last = False
    session = load(name, [], lambda place: is_last and stop(place)).as_agent().session(**place)
    for number, message in enumerate(messages, 1):
        is_last = number == len(messages)
        session.send(message, check=False, **options)
    return session


def add_chats_without_an_id(where):
    talk("tools", {}, store=where, tags={"kept": "tools"})
    talk("approval", {}, store=where, tags={"kept": "approval"})


def make_store(where, folder):
    for run_id in ORDINARY:
        in_a_process(make_0_1.run, run_id, where)
    in_a_process(add_plain_runs, where)
    in_a_process(add_lines, where, folder)
    in_a_process(add_started_runs, where)
    for _ in range(2):  # the second worker counts a recovery
        in_a_process(crash_a_worker, where)
    in_a_process(add_work_to_do, where)
    for id in CHATS:
        in_a_process(talk, id, {"id": id, "store": where, "tags": {"user": "9"}})
    in_a_process(add_chats_without_an_id, where)


def share(where):
    """Moves some of 0.1.0's runs to format 2, leaves others where they are, and adds new ones."""
    store, order = Store(where), load("order", [])
    store.delete("window-finished")
    store.delete("window-killed")
    flows.finish("order", "killed", store=store)
    order.resume("failed", store=store, tags=TAGS)
    store.answer("window-paused", {"ok": True}, pause="ask[0]")
    store.cancel("changed-input")
    order.run({"note": NOTE, "limit": 100}, store=store, run_id="new")
    load("refund", []).start(store=store, run_id="queued", tags=TAGS)
    talk("tools", {"id": "tools", "store": store})


def make_shared(where, folder):
    in_a_process(share, samples.fill(where))


def dump(where):
    """A PostgreSQL store as SQL for any schema, or a SQLite store's file."""
    if "://" not in where:
        with closing(sqlite3.connect(where)) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return Path(where).read_bytes()
    [(schema,)] = sql(where, "SELECT current_schema()")
    command = ["pg_dump", "--no-owner", "--rows-per-insert=1000", f"--schema={schema}", where]
    text = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    text = re.sub(r"(?m)^(--|SET |\\|CREATE SCHEMA |SELECT pg_catalog.set_config).*\n", "", text)
    return re.sub(rf"\b{schema}\b", samples.SCHEMA, text).encode()


def read_store(name, new_place):
    """What this release reads from a sample, and what becomes of each of its runs and chats."""

    def copy():
        return Store(samples.fill(new_place(), name))

    with copy() as store:
        seen = {"pending": pending(store), "runs": {}, "chats": {}}
        for info in listed(store):
            run_id = info[0]
            result = store.result(run_id)
            last = [records[-1] for records in result.executions.values()]
            seen["runs"][run_id] = {
                "info": info,
                "shown": shown(result),
                "definition": store.definition(run_id),
                "definitions": {record.short_id: store.definition(run_id, record) for record in last},
            } | ({"events": events(store, run_id)} if run_id in WITH_EVENTS else {})
        chats = [id for id in CHATS if store.runs(tags={"chat": id})]
    with copy() as store:
        for run_id, run in seen["runs"].items():
            _, workflow, status, *_ = run["info"]
            can_end = status != "Success" and run_id != "sleeping"
            if can_end and workflow in ("order", "long", "refund", "hurry"):
                run["end"] = finish(workflow, run_id, store=store)
        for id in chats:
            workflow, *_, message = CHATS[id]
            end = go_on(workflow, message, id=id, store=store)
            seen["chats"][id] = {"workflow": workflow, "message": message, "end": end}
    for run_id in seen["runs"].keys() & FOR_A_WORKER:
        with copy() as store:
            seen["runs"][run_id]["worked"] = work(store, run_id)
    write(f"{Path(name).name}.json", seen)


def write_files(where, folder):
    """Checkpoints, saved runs and saved chats."""
    store, checkpoints, saved, chats = Store(samples.fill(where, f"{FOLDER.name}/store.db")), {}, {}, {}
    texts = {
        run_id: store.result(run_id).checkpoint.to_json() for run_id in [*ORDINARY[1:], "upgraded-paused"]
    }
    finished = store.result("finished")
    texts["rewound"] = finished.rewind(finished.executions["agent"][0].short_id).to_json()
    for run_id, text in sorted(texts.items()):
        workflow = "long" if "window" in run_id else "order"
        end = finish(workflow, Checkpoint.from_json(text), run_id=run_id)
        checkpoints[run_id] = {"workflow": workflow, "text": text, "end": end}
    write("checkpoints.json", checkpoints)
    write("values.json", store.result("values").checkpoint.to_json().encode())

    path = Path(folder, "saved.json")
    for run_id in ("finished", "failed-in-a-child", "paused-in-a-tool", "reused", "original"):
        store.result(run_id).save(path)
        workflow = "refund" if run_id in ("original", "reused") else "order"
        result = loopledger.testing.replay(load(workflow, []), path)
        replayed = flows.shown(result, exactly=False) | {"run_id": None}
        saved[run_id] = {"workflow": workflow, "text": path.read_text(), "replayed": replayed}
    write("saved.json", saved)

    for id, (workflow, *_) in CHATS.items():
        sessions = {f"{id}-stored": load(workflow, []).as_agent().session(id=id, store=store)}
        sessions |= {} if id == "killed-turn" else {id: talk(id, {})}
        for name, session in sessions.items():
            text = session.to_json()
            end = go_on(workflow, "more", text)
            chats[name] = {"workflow": workflow, "message": "more", "text": text, "end": end}
    write("chats.json", chats)


def main(folder, server):
    numbers = count()

    def new_file():
        path = Path(folder, str(next(numbers)), ".loopledger")  # the command line's default store
        path.mkdir(parents=True)
        return str(path / "runs.db")

    places = {"db": new_file, "sql": server.new_store}
    made = {}
    for kind, new_place in places.items():
        for name, make in {"store": make_store, "shared": make_shared}.items():
            where = new_place()
            make(where, Path(where).parents[1] if kind == "db" else folder)
            write(f"{name}.{kind}", dump(where))
            made[f"0.2.0/{name}.{kind}"] = new_place
    for name, new_place in made.items():
        read_store(name, new_place)
    write_files(new_file(), folder)


if __name__ == "__main__":
    assert loopledger.__version__ == "0.2.0"
    # The samples name no real machine.
    socket.gethostname = owners._host = lambda: "sample"
    FOLDER.mkdir()
    with tempfile.TemporaryDirectory() as folder, running_server() as server:
        main(folder, server)
