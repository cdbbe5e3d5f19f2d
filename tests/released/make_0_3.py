"""Writes the samples of release 0.3.0: all that `make_0_2` writes, and what that release added.

With that release and PostgreSQL installed, in `tests/`: python -m released.make_0_3
"""

import socket
import tempfile
from datetime import timedelta
from itertools import count
from pathlib import Path

import loopledger
from loopledger import Checkpoint, Store
from loopledger._stores import owners
from stores.server import running_server

from . import make_0_2, samples
from .flows import fail_at, kill_at
from .flows_0_2 import load
from .flows_0_3 import answers, finish_queued_turns, finish_trip, trip
from .make_0_2 import dump, in_a_process, make_store, read_store, write, write_files

TRIPS = {"trip-paused": fail_at(None), "trip-failed": fail_at("taxi"), "trip-killed": kill_at("taxi")}


def add_trip(where, run_id):
    trip([], TRIPS[run_id]).run(store=where, run_id=run_id, tags={"user": "7"}, check=False)


def add_the_rest(where):
    store, workflow = Store(where), trip([])
    workflow.resume(workflow.run(store=store, run_id="trip-finished"), {"approved": True})
    assert workflow.backtest(store.select(workflow="trip"), name="same-again").counts == {"same": 1}
    workflow.start(store=store, run_id="trip-later", at=timedelta(days=36_500), group="acme")
    session = load("desk", []).as_agent().session(id="queued-turns", store=store)
    for number, message in enumerate(["hello", "look"]):
        session.start(message, message_id=str(number))


def read_additions(name, new_place):
    with Store(samples.fill(new_place(), name)) as store:
        seen = {"answers": answers(store), "queued-turns": finish_queued_turns(store)}
        text = store.result("trip-paused").checkpoint.to_json()
        seen["checkpoint"] = {"text": text, "end": finish_trip(Checkpoint.from_json(text))}
        seen["trips"] = {run_id: finish_trip(run_id, store=store) for run_id in TRIPS}
    write(f"additions{Path(name).suffix}.json", seen)


def main(folder, server):
    numbers = count()

    def new_file():
        path = Path(folder, str(next(numbers)), ".loopledger")
        path.mkdir(parents=True)
        return str(path / "runs.db")

    places = {"db": new_file, "sql": server.new_store}
    for kind, new_place in places.items():
        where = new_place()
        make_store(where, Path(where).parents[1] if kind == "db" else folder)
        for run_id in TRIPS:
            in_a_process(add_trip, where, run_id)
        in_a_process(add_the_rest, where)
        write(f"store.{kind}", dump(where))
    for kind, new_place in places.items():
        read_store(f"0.3.0/store.{kind}", new_place)
        read_additions(f"0.3.0/store.{kind}", new_place)
    write_files(new_file(), folder)


if __name__ == "__main__":
    assert loopledger.__version__ == "0.3.0"
    # The samples name no real machine.
    socket.gethostname = owners._host = lambda: "sample"
    make_0_2.FOLDER = samples.FOLDER / "0.3.0"
    make_0_2.FOLDER.mkdir()
    with tempfile.TemporaryDirectory() as folder, running_server() as server:
        main(folder, server)
