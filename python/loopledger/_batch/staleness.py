"""Decides whether a key's stored run can stand for the run that a batch would make now."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from .._compile import Compiled
from .._core import Kept, Origins, digest
from .._definition import Source
from .._errors import DefinitionError, InputError, ResumeError
from .._results import (
    FINISHED,
    ROOT,
    Result,
    RunHeader,
    contents_of,
    graph_changes,
    read_noted,
    shortened,
    what_changed,
)
from .._versions import describe_file

if TYPE_CHECKING:
    from .._stores import StoredRun

# What a batch notes in a run's summary, so that a restart need not read the run's journal.
_INPUT_SUM = "input_sum"
_DEPS = "deps"
_IS_PLAIN = "is_plain"  # it has finished, and no step failed, read a file or looked beyond its variables

WAYS_ON = 'Pass changed="redo" to run it again, or changed="keep" to take the old result'

_FIRST_RECORD = "a"
_SHOWN_FIELDS = 5


class StaleRun(ResumeError):
    """A key's run has records that this workflow would not make."""


def other_input(run_id: str, fields: list[str]) -> ResumeError:
    return ResumeError(f"the stored run `{run_id}` had another input ({', '.join(fields)}). {WAYS_ON}")


def other_workflow(result: Result, changes: list[str]) -> StaleRun:
    ended = "finished" if result.status in FINISHED else "stopped"
    return StaleRun(
        f"the workflow has changed since run `{result.run_id}` {ended} ({'; '.join(changes)}). {WAYS_ON}"
    )


class Judge:
    """Compares stored runs with a batch's workflow, its `rerun` option and the digest of its `deps`."""

    def __init__(self, compiled: Compiled, rerun: Collection[str], deps: str | None) -> None:
        self._compiled, self._deps = compiled, deps
        nodes = [
            (name, node)
            for name, part in (compiled.parts | compiled.tools).items()
            for node in part.graph.nodes
        ]
        self._afresh = {(graph, node.id) for graph, node in nodes if node.reuse is False or node.id in rerun}
        self._trusted = {(graph, node.id) for graph, node in nodes if node.reuse}

    def notes(self, result: Result, input: Kept | None, may_be_stale: bool) -> dict[str, Any]:
        """Returns what a run's summary should keep. `input` is None for a run that was resumed."""
        notes: dict[str, Any] = {} if input is None else {_INPUT_SUM: digest(input)}
        if self._deps and not may_be_stale:
            notes[_DEPS] = self._deps
        if result.status in FINISHED:
            origins = _origins(result)
            notes[_IS_PLAIN] = not (origins.has_failure or origins.peeking_nodes or origins.has_files)
        return notes

    def will_read(self, stored: StoredRun) -> bool:
        """Returns whether it is likely to need a run's journal."""
        now = self._compiled.versions.now().text
        is_plain = f'"{_IS_PLAIN}":true' in (stored.summary or "") and not self._afresh
        return not is_plain or any(noted != now for _, noted in RunHeader.from_json(stored.header).starts)

    def input_changes(self, result: Result, input: Kept) -> list[str]:
        """Returns the fields that differ. An input that a resume has changed may be given in either form."""
        if (contents_of(result).summary.notes or {}).get(_INPUT_SUM) == digest(input):
            return []
        changes = self._differing(contents_of(result).report.input(), input)
        if changes and (at_first := contents_of(result).saved.before(_FIRST_RECORD)):
            return self._differing(at_first.input, input) and changes
        return changes

    def _differing(self, stored: Kept, given: Kept) -> list[str]:
        with suppress(InputError):
            stored = self._compiled.checked_again(stored)
        then, now = stored.fields(), given.fields()
        names = [name for name in {**now, **then} if name not in then or name not in now]
        names += [name for name in now if name in then and not _is_same(then[name], now[name])]
        return [f"`{name}`" for name in names[:_SHOWN_FIELDS]]

    def changes(self, stored: StoredRun, result: Result, is_redo: bool) -> list[str]:
        """Lists what has changed since the run made its records, of the nodes that it has reached."""
        contents, versions = contents_of(result), self._compiled.versions.now()
        starts, notes = contents.header.starts, contents.summary.notes or {}
        changes: list[str] = []
        if result.status in FINISHED and (not starts or starts[0][0] > 0):  # it began in format 1
            changes += self._text_changes(stored, result)
        if any(noted != versions.text for _, noted in starts):
            last, now = read_noted(starts[-1][1]), read_noted(versions.text)
            if result.status in FINISHED and last["graph"] != now["graph"]:
                return what_changed(last, now) or ["the graph"]
            changes += _node_changes(result, versions.text)
        if changes or notes.get(_IS_PLAIN):
            return shortened(changes)
        for step, path, noted in contents.saved.files():
            if not versions.current_file(path, noted):
                changes.append(f"{step}: {describe_file(path)}")
        # Nothing says which `deps` a run had that was killed, or that something else than a batch finished.
        if notes.get(_DEPS, "" if is_redo and self._deps else self._deps) != self._deps:
            changes += (f"{id}: `deps`" for _, id in sorted(_origins(result).peeking_nodes - self._trusted))
        return shortened(changes)

    def must_run_again(self, result: Result) -> bool:
        """Returns whether a redo replaces a run although nothing has changed."""
        if result.status not in FINISHED:
            return not self._can_resume(result)
        if not self._afresh and (contents_of(result).summary.notes or {}).get(_IS_PLAIN):
            return False
        origins = _origins(result)
        return origins.has_failure or any((graph, id) in self._afresh for graph, id, _ in origins.nodes)

    def _can_resume(self, result: Result) -> bool:
        return not graph_changes(contents_of(result).header.graphs, self._compiled.header.graphs)

    def _text_changes(self, stored: StoredRun, result: Result) -> Iterator[str]:
        """Yields all that can be told of a run of format 1, which has no versions."""
        if not self._can_resume(result):
            yield "the graph"
        elif data_of(stored.starts[0].definition) != data_of(self._compiled.source.redacted_text()):
            yield "the workflow's text"


def _origins(result: Result) -> Origins:
    return contents_of(result).saved.origins([])


def _node_changes(result: Result, now: str) -> list[str]:
    """Lists what has changed of the top graph's nodes that have records, or else of those in child frames."""
    starts, nodes = contents_of(result).header.starts, defaultdict(set)
    for graph, id, started in contents_of(result).saved.origins([counter for counter, _ in starts]).nodes:
        if started:  # a record of format 1 comes before every start
            nodes[graph, starts[started - 1][1]].add(id)
    found: dict[str, list[str]] = defaultdict(list)
    for (graph, then), ids in sorted(nodes.items()):
        found[graph] += _changes_of(then, now, graph, frozenset(ids))
    return found[ROOT] or [f"{graph}: {change}" for graph in found for change in found[graph]]


@lru_cache(maxsize=256)
def _changes_of(then: str, now: str, graph: str, nodes: frozenset[str]) -> list[str]:
    return what_changed(read_noted(then), read_noted(now), nodes, graph)


@lru_cache(maxsize=32)
def data_of(definition: str) -> Any:
    """Returns a stored definition without its comments and layout."""
    try:
        return Source.from_store(definition).data
    except DefinitionError:
        return definition


def _is_same(then: Kept, now: Kept) -> bool:
    """Compares inputs: `2.0` is `2`, but `true` is not `1`, nor one class another."""
    if then == now:
        return True
    if (
        then.noted_name
        and now.noted_name
        and then.noted_name.rpartition(":")[2] != now.noted_name.rpartition(":")[2]
    ):
        return False
    if then.kind == now.kind == "a mapping":
        ours, theirs = ({digest(key.plain()): value for key, value in each.entries()} for each in (then, now))
        return ours.keys() == theirs.keys() and all(_is_same(ours[key], theirs[key]) for key in ours)
    if then.kind == "a list" and now.kind in ("a list", "an array"):
        items, others = then.items() or [], now.items() or []
        return len(items) == len(others) and all(map(_is_same, items, others))
    return (
        then.kind == now.kind
        and not (then.is_beyond_json or now.is_beyond_json)
        and then.plain() == now.plain()
    )
