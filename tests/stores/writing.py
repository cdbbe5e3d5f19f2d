"""Writes runs of any bytes, as the engine would."""

from loopledger._driving import Soon, block
from loopledger._results import Change, Ending, NewRun
from loopledger._stores import repository_of

from .processes import DEADLINE


def outcome(promise):
    block(Soon(promise, DEADLINE))
    assert promise.is_kept
    return promise.outcome


def begin(store, run_id="r", facts=b"first", definition="definition"):
    writer = repository_of(store).begin(NewRun(run_id, "w", "header", definition, facts), True)
    assert outcome(writer.last) is None
    return writer


def append(writer, facts, states=()):
    assert outcome(writer.write(Change(facts, states=states), True)) is None


def finish(writer, status="Success", summary="", output=""):
    assert outcome(writer.write(Change(ending=Ending(status, summary, output)), True)) is None


def load(store, run_id="r"):
    return repository_of(store).load(run_id)
