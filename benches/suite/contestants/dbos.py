"""DBOS on SQLite, which stores every run. It is given no Conductor key, so it connects to nothing."""

import atexit
import functools
import uuid

import sqlalchemy
from dbos import DBOS, SetWorkflowID
from realistic import steps as library
from realistic.twins import bare_twin

from suite import generated, scratch


@DBOS.step()
def count(n):
    return {"n": n + 1}


@DBOS.workflow()
def count_to(steps):
    n = 0
    while n < steps:
        n = count(n)["n"]
    return n


@functools.cache
def _launch():
    path = scratch.new_path(".db")
    url = f"sqlite:///{path}"
    engine = sqlalchemy.create_engine(url, creator=lambda: scratch.new_database(path))
    DBOS(
        config={
            "name": "bench",
            "system_database_url": url,
            "system_database_engine": engine,
            "enable_otlp": False,
            "log_level": "ERROR",
        }
    )
    DBOS.launch()
    atexit.register(DBOS.destroy)


def stored_loop(steps):
    _launch()

    def job():
        run_id = uuid.uuid4().hex
        with SetWorkflowID(run_id):
            count_to(steps)
        return lambda: DBOS.list_workflow_steps(run_id)[-1]["output"]["n"]

    return job


@DBOS.step()
def call(function, variables):
    return function(**variables)


def _as_step(function):
    return lambda **variables: call(function, variables)


_STEPS = {name: _as_step(function) for name, function in library.EXECUTORS.items()} | {
    "reword_without_ctx": _as_step(library.reword_without_ctx),
    "Collector": lambda: _as_step(library.Collector()),
}
_twins = []


@DBOS.workflow()
def run_twin(number, input):
    return _twins[number](input)


def realistic_stored(count):
    _launch()
    _twins[:] = [bare_twin(program, **_STEPS) for program in generated.programs(count)]
    return lambda: [run_twin(number, generated.INPUT) for number in range(count)]


def realistic_queued(count):
    realistic_stored(count)
    queue = DBOS.register_queue("generated", worker_concurrency=4, polling_interval_sec=0.01)

    def job():
        handles = [queue.enqueue(run_twin, number, generated.INPUT) for number in range(count)]
        return [handle.get_result(polling_interval_sec=0.01) for handle in handles]

    return job
