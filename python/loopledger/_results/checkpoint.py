"""A run at rest, as text."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from .. import _core
from .._errors import InputError, ResumeError
from .about import read_about

if TYPE_CHECKING:
    from .journals import Journals

_ALTERED = "the checkpoint was edited or damaged: its checksum does not match"


class Checkpoint:
    """All that is needed to go on with a run. Get one from `result.checkpoint` or `from_json`."""

    _store: Journals | None = None  # of the result that it came from; no part of its text

    def __init__(self, text: str) -> None:
        self._text = text

    def to_json(self) -> str:
        return self._text

    @classmethod
    def from_json(cls, text: str | bytes) -> Checkpoint:
        """Raises `ResumeError` if the text is not a whole, unchanged checkpoint."""
        if not isinstance(text, str | bytes):
            raise ResumeError(f"a checkpoint is text, not {type(text).__name__}; use `json.dumps` on it")
        read = _read(text) if isinstance(text, str) else None
        if read is None:
            text = _respell(text)
            read = _read(text)
        if read is None:
            raise ResumeError(_ALTERED)
        checkpoint = cls(str(text))
        checkpoint.__dict__["_contents"] = read
        return checkpoint

    @cached_property
    def _contents(self) -> tuple[_core.Saved, Mapping[str, Any]]:
        return self.from_json(self._text)._contents

    @property
    def _saved(self) -> _core.Saved:
        return self._contents[0]

    @property
    def _about(self) -> Mapping[str, Any]:
        """The members that the core does not read itself."""
        return self._contents[1]

    @property
    def run_id(self) -> str | None:
        run_id: str | None = self._about.get("run_id")
        return run_id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Checkpoint) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __reduce__(self) -> tuple[Any, ...]:
        return Checkpoint, (self._text,)

    def __repr__(self) -> str:
        return f"<Checkpoint of {self._saved.counter} records>"


def checkpoint_from_text(text: str) -> Checkpoint:
    return Checkpoint(text)


def _read(text: str) -> tuple[_core.Saved, Mapping[str, Any]] | None:
    try:
        read = _core.Saved.from_checkpoint(text)
    except UnicodeEncodeError:
        return None
    return read and (read[0], read_about(read[1]))


def _respell(text: str | bytes) -> str:
    """The checksum is of one spelling, but a checkpoint may have passed through any JSON library."""
    import json

    try:
        data = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
        if not isinstance(data, dict) or "format" not in data:
            raise ResumeError("this is JSON, but no checkpoint: it has no `format`")
        return _core.dump_plain_json({"format": data["format"], **data})
    except (ValueError, RecursionError, InputError) as error:
        raise ResumeError(f"the checkpoint is cut short or damaged: {error}") from None
