"""Finds the earlier run that `reuse` names, or that a run noted, and plans what is taken over from it."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from .. import _core
from .._compile import Compiled, Versions
from .._errors import InputError, ResumeError
from .._results import (
    FINISHED,
    Checkpoint,
    Journals,
    Result,
    RunContents,
    comparable,
    contents_of,
    recorded,
    stored_result,
    whole_lineages,
)
from .requests import Replay
from .rules import Permits, node_ids, replay_rules, reuse_rules


class ReusePlan(NamedTuple):
    """What the engine needs in order to take steps over."""

    runs: Sequence[tuple[_core.Saved, _core.Lineages]]  # the earlier run, and then the older ones
    rules: _core.Rules
    is_strict: bool  # the run is a replay
    # The files that are as the earlier run noted them: where each is now, and its digest.
    files: dict[tuple[str, str], tuple[str, int]]
    backtest: Permits | None = None


class Reusing:
    """The run that another takes steps from. `stored_in` is a store in which its id finds it again."""

    older: Sequence[Result] = ()  # runs from before that one, newest first, which supply replies of models

    def __init__(self, earlier: Result, rerun: Sequence[str], stored_in: Journals | None) -> None:
        self.earlier = earlier
        self.stored_as = ""  # its id there, if it is about to be moved
        self.rerun = rerun
        self.stored_in = stored_in

    def note(self, own_id: str, store: Journals | None) -> dict[str, Any]:
        note: dict[str, Any] = {"rerun": self.rerun}
        if store is None or store is not self.stored_in:
            return note | {"checkpoint": self._text}
        # The runs of a batch that is redone then have one header between them.
        run_id, key = self.stored_as or self.earlier.run_id or "", _key_of(own_id)
        return note | ({"suffix": run_id[len(key) :]} if run_id.startswith(f"{key}~") else {"run_id": run_id})

    @cached_property
    def _text(self) -> str:
        return contents_of(self.earlier).to_json()


def _noted_id(note: Mapping[str, Any], own_id: str) -> str:
    return str(note.get("run_id") or _key_of(own_id) + note["suffix"])


def _key_of(run_id: str) -> str:
    return re.sub(r"~\d+$", "", run_id)


def given_reusing(
    compiled: Compiled, earlier: object, rerun: object, store: Journals | None
) -> Reusing | None:
    """Returns what the options `reuse` and `rerun` ask for."""
    if isinstance(earlier, Reusing):
        return earlier
    ids = node_ids(compiled, rerun or (), "rerun")
    if earlier is None or earlier is False:
        if ids:
            raise InputError("`rerun` names the exceptions to `reuse`, so it needs that too")
        return None
    if isinstance(earlier, Checkpoint | os.PathLike) or (
        isinstance(earlier, str) and not store and os.path.isfile(earlier)
    ):
        return Reusing(recorded(earlier, "reuse"), ids, None)
    if isinstance(earlier, str):
        if earlier.lstrip().startswith("{"):
            raise InputError("`reuse` is a checkpoint's text; pass `Checkpoint.from_json(text)`")
        if store is None:
            raise InputError(f"to reuse the run `{earlier}` by its id, pass the `store` that it is in")
        if (stored := store.find(earlier)) is None:
            raise InputError(f"`reuse` names the run `{earlier}`, which the store does not have")
        return Reusing(stored_result(stored, store), ids, store)
    if not isinstance(earlier, Result):
        raise InputError(
            "`reuse` takes a Result, a Checkpoint, a run's id or a saved run's path, "
            f"not {type(earlier).__name__}"
        )
    return Reusing(earlier, ids, contents_of(earlier).store if earlier.status in FINISHED else None)


def resumed_reusing(
    compiled: Compiled, past: RunContents, earlier: object, rerun: object, store: Journals | None
) -> Reusing | None:
    """Returns what a resumed run reuses. An option that the resume leaves out stays as it was."""
    if earlier is not None or not (note := past.reuse_note()):
        return given_reusing(compiled, earlier, rerun, store)
    ids = list(note["rerun"]) if rerun is None else node_ids(compiled, rerun, "rerun")
    if "checkpoint" in note:
        return Reusing(recorded(Checkpoint(note["checkpoint"]), "reuse"), ids, None)
    run_id = _noted_id(note, past.run_id or "")
    if (stored := store.find(run_id) if store else None) is None:
        why = "which the store no longer has" if store else "and needs its `store`"
        raise ResumeError(
            f"the run reuses run `{run_id}`, {why}. "
            "Pass `reuse=` with that run, or reuse=False to call every step that is left"
        )
    return Reusing(stored_result(stored, store), ids, store)


def reuse_of(compiled: Compiled, reusing: Reusing, versions: Versions) -> ReusePlan:
    runs = [_as_precedent(compiled, each, versions.text) for each in (reusing.earlier, *reusing.older)]
    files = _current_files(runs[0][0], versions)
    return ReusePlan(runs, reuse_rules(compiled, versions.text, reusing.rerun), False, files)


def replay_of(compiled: Compiled, replay: Replay, versions: Versions) -> ReusePlan:
    run = _as_precedent(compiled, replay.earlier, versions.text)
    if permits := replay.permits:
        rules = permits.rules(contents_of(replay.earlier).header.starts[-1][1], versions.text)
        return ReusePlan([run], rules, False, _current_files(run[0], versions), permits)
    rules = replay_rules(compiled, versions.text, node_ids(compiled, replay.live, "live"))
    return ReusePlan([run], rules, True, {})


def _current_files(saved: _core.Saved, versions: Versions) -> dict[tuple[str, str], tuple[str, int]]:
    noted = {(path, digest) for _, path, digest in saved.files()}
    return {each: found for each in noted if (found := versions.current_file(*each))}


def _as_precedent(compiled: Compiled, run: Result, now: str) -> tuple[_core.Saved, _core.Lineages]:
    header = contents_of(run).header
    starts = [[counter, comparable(noted, now)] for counter, noted in header.starts]
    if any(ours[1] != theirs[1] for ours, theirs in zip(starts, header.starts, strict=True)):
        header = replace(header, starts=starts)
    return contents_of(run).saved, whole_lineages(header, compiled.secrets, compiled.classes)
