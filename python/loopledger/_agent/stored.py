"""A chat in a store.

It is kept as a paused run, and so has a run's owner, checksums, tags and ways to be deleted. Its messages are
that run's history, and its records say which runs wait. A turn's run is stored as it goes, found by its tags
if the turn does not end, and discarded once the chat has what it said.
"""

from __future__ import annotations

import os
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from contextvars import Context
from functools import lru_cache
from typing import Any, NamedTuple

from .._core import keep, looping_record
from .._errors import InputError, ResumeError, StoreError, WorkflowBusy
from .._results import (
    Checkpoint,
    History,
    RunSummary,
    Status,
    Terms,
    contents_of,
    stored_result,
)
from .._runs import RunRequest, Where, checked_tags, queued_run, store_paused
from .._stores import CHAT_TAG, TURN_TAG, WORKFLOW_PREFIX, RunMissing, RunTaken, StoredRun, Writer, open_store
from .._workflow import Workflow
from .chat import Chat, Waiting
from .exchanges import Message
from .lookup import result_of

_NODE = "turn"
_LONGEST_ID = 300  # it is a tag's value too


@lru_cache(maxsize=32)
def _turns_of(name: str) -> Workflow:
    """The workflow that a chat's run is said to be of. It is never run."""
    loop = {"from": _NODE, "to": _NODE, "max_iterations": 2**32 - 1}
    definition = {
        "name": WORKFLOW_PREFIX + name,
        "nodes": [{"id": _NODE, "type": _NODE, "version": "1"}],
        "edges": [loop],
    }
    return Workflow(definition, executors={_NODE: lambda: None})


class _Contents(NamedTuple):
    messages: Sequence[Message]
    waiting: list[list[Any]]
    records: int


class StoredChat:
    def __init__(self, workflow: Workflow, id: object, where: Where, tags: Mapping[str, str] | None) -> None:
        if not (isinstance(id, str) and id.isprintable() and 0 < len(id) <= _LONGEST_ID):
            raise InputError(
                f"a chat's `id` is printable text of 1 to {_LONGEST_ID} characters, not {id!r:.80}"
            )
        if where is None:
            raise InputError("a chat's `id` finds it in a store, so it needs `store`")
        self.id, self.store = id, open_store(where, connect=False)
        own = checked_tags(tags)
        if own.get(CHAT_TAG, id) != id or TURN_TAG in own:
            raise InputError(
                f"a stored chat sets the tags `{CHAT_TAG}` and `{TURN_TAG}`; give yours other names"
            )
        self.tags = checked_tags({**own, CHAT_TAG: id})
        checked_tags({**self.tags, TURN_TAG: "0"})
        self.workflow, self._turns = workflow, _turns_of(workflow.name)

    def read(self) -> Chat:
        while stored := self.store._load_own(self.id, self._turns.name):
            try:
                return self.chat_in(stored, _contents_of(stored))[0]
            except StoreError:
                if not stored.has_moved():
                    raise
        return Chat()

    def chat_in(self, stored: StoredRun, contents: _Contents) -> tuple[Chat, set[str]]:
        """With the ids of its runs."""
        waiting = [Waiting(*each) for each in contents.waiting]
        tagged = self.store.runs(tags={CHAT_TAG: self.id})
        # Older runs are of an earlier chat with this id.
        runs = [run for run in tagged if TURN_TAG in run.tags and run.started_at >= stored.info.started_at]
        for run in runs:
            if run.tags[TURN_TAG] == str(contents.records) and (result := result_of(self.store, run.run_id)):
                waiting.append(Waiting(run.run_id, message=result.read("input.message")))
        return Chat(contents.messages, waiting), {run.run_id for run in runs}

    def take(self) -> Hold:
        """Nobody else can take it until the hold has ended, or its process has."""
        try:
            writer, stored = self._own()
        except RunTaken:
            raise self.busy() from None
        try:
            if stored:
                start = stored.last_start
                writer.note_resume(start.counter, start.definition, start.header, Terms(tags=self.tags))
            return Hold(self, writer, stored)
        except BaseException:
            writer.release()
            raise

    def _own(self) -> tuple[Writer, StoredRun | None]:
        if self.store._status_of(self.id, self._turns.name):
            with suppress(RunMissing):  # another process has just deleted it
                return self.store._take_over(self.id)
        new = queued_run(
            self._turns._compiled, RunRequest(Context(), store=self.store, run_id=self.id, tags=self.tags)
        )
        # Without an input of its own, it has its history as `input.messages`.
        return self.store._begin(new._replace(facts=b"")), None

    def busy(self) -> WorkflowBusy:
        return WorkflowBusy(
            f"the chat `{self.id}` is in the middle of a turn; send the message when that has ended"
        )

    def delete(self) -> None:
        self.store._status_of(self.id, self._turns.name)  # refuses another workflow's
        if not self.store._delete_chat(self.id):
            raise self.busy()


class Hold:
    """A stored chat during one turn."""

    def __init__(self, place: StoredChat, writer: Writer, stored: StoredRun | None) -> None:
        self._place, self._writer, self.busy = place, writer, place.busy
        self._started_at, self.store = _now(), place.store
        self._tags = {**(stored.info.tags if stored else {}), **place.tags}
        self._saved = _contents_of(stored) if stored else _Contents((), [], 0)
        self.chat, self._runs = place.chat_in(stored, self._saved) if stored else (Chat(), set())

    def history(self, messages: Sequence[Message]) -> History:
        """They begin with the chat's. Under a salt of its own, no link of the chat's is ever passed by."""
        return History(keep(messages), self._writer.history, len(self._saved.messages), os.urandom(16))

    def options_of_new_run(self) -> dict[str, Any]:
        return {"store": self.store, "tags": {**self._tags, TURN_TAG: str(self._saved.records)}}

    def keep_copy(self, paused: Checkpoint, terms: Terms) -> str:
        run_id, terms = uuid.uuid4().hex, terms._replace(tags={**self._tags, TURN_TAG: "copy"})
        store_paused(self._place.workflow._compiled, paused, self.store, run_id, terms)
        return run_id

    def save(self, chat: Chat, *new_runs: str) -> Chat:
        """Adds what is new in one commit, and then discards the runs that the chat has no more need of."""
        saved, waiting = self._saved, [list(each[:-1]) for each in chat.waiting]
        outputs = keep({} if waiting == saved.waiting else {"waiting": waiting})
        record = looping_record(_NODE, saved.records, self._started_at, _now(), outputs)
        has_grown = len(chat.messages) > len(saved.messages)
        self._writer.append(record, history=self.history(chat.messages) if has_grown else None)
        self._saved = _Contents(chat.messages, waiting, saved.records + 1)
        needed = {id for run in chat.waiting for id in (run.run_id, run.spare) if id}
        needless, self._runs = self._runs.union(new_runs) - needed, needed
        self.store._discard(sorted(needless))
        self.chat = chat
        return chat

    def end(self) -> None:
        summary = RunSummary(started_at=self._started_at, finished_at=_now(), records=self._saved.records)
        self._writer.finish(Status.Paused, summary.to_json())


def _now() -> int:
    return int(time.time() * 1000)


def _contents_of(stored: StoredRun) -> _Contents:
    result = stored_result(stored, None)
    records = result.read(f"{_NODE}[*]")
    if any(outputs.keys() - {"waiting"} for outputs in records):
        raise ResumeError(f"run `{stored.run_id}` is no chat")
    waiting: list[list[Any]] = next((outputs["waiting"] for outputs in reversed(records) if outputs), [])
    return _Contents(
        contents_of(result).report.input().read_only().get("messages", ()), waiting, len(records)
    )
