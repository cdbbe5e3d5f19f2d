"""A run that is not running, as text."""

from __future__ import annotations

import json
from functools import cached_property
from typing import TYPE_CHECKING, Any

from .. import _core
from .._errors import InputError, ResumeError
from .contents import SavedContents

if TYPE_CHECKING:
    from .journals import Journals

_Parsed = tuple[_core.Saved, _core.Kept]


class Checkpoint:
    """A saved run, which `Workflow.resume` can continue. Get one from `result.checkpoint` or `from_json`."""

    def __init__(self, text: str, store: Journals | None = None) -> None:
        self._text = text
        self._store = store  # of the result that it came from; no part of its text

    def to_json(self) -> str:
        """Returns the checkpoint as JSON text, which `from_json` reads."""
        return self._text

    @classmethod
    def from_json(cls, text: str | bytes) -> Checkpoint:
        """Reads a checkpoint. Raises `ResumeError` if the text is not a whole, unchanged one."""
        if not isinstance(text, str | bytes):
            raise ResumeError(f"a checkpoint is text, not {type(text).__name__}; use `json.dumps` on it")
        text, parsed = _parse(text)
        checkpoint = cls(text)
        checkpoint._parsed = parsed
        return checkpoint

    @cached_property
    def _parsed(self) -> _Parsed:
        return _parse(self._text)[1]

    @property
    def _saved(self) -> _core.Saved:
        """The records. `Ledger.from_checkpoint` reads this attribute."""
        return self._parsed[0]

    @cached_property
    def _contents(self) -> SavedContents:
        if "graphs" not in self._parsed[1]:
            raise ResumeError("this is the checkpoint of a Ledger, not of a workflow's run")
        contents = SavedContents.from_members(self._saved, self._parsed[1].fields())
        contents.store = self._store
        return contents

    @property
    def run_id(self) -> str | None:
        """The id of the run, or None if the checkpoint does not belong to one yet."""
        return self._contents.run_id if "run_id" in self._parsed[1] else None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Checkpoint) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __reduce__(self) -> tuple[Any, ...]:
        return Checkpoint, (self._text,)

    def __repr__(self) -> str:
        return f"<Checkpoint of {self._saved.counter} records>"


def checkpoint_from_text(text: str) -> Checkpoint:
    """The extension calls this for `Ledger.to_checkpoint`."""
    return Checkpoint(text)


def _parse(text: str | bytes) -> tuple[str, _Parsed]:
    """Returns the text in loopledger's own spelling, and what it holds."""
    parsed = _parse_exactly(text) if isinstance(text, str) else None
    if parsed is None:
        text = _respell(text)
        parsed = _parse_exactly(text)
    if parsed is None:
        raise ResumeError("the checkpoint was edited or damaged: its checksum does not match")
    return str(text), parsed


def _parse_exactly(text: str) -> _Parsed | None:
    try:
        return _core.Saved.from_checkpoint(text)
    except UnicodeEncodeError:
        return None


def _respell(text: str | bytes) -> str:
    """Restores the spelling that the checksum was taken of, which another JSON library may have changed."""
    try:
        data = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
        if not isinstance(data, dict) or "format" not in data:
            raise ResumeError("this is JSON, but no checkpoint: it has no `format`")
        return _core.dump_plain_json({"format": data["format"], **data})
    except (ValueError, RecursionError, InputError) as error:
        raise ResumeError(f"the checkpoint is cut short or damaged: {error}") from None
