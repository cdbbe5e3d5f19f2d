"""Keeps a run's pauses and the store's rows for them in step."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from .._compile import Compiled
from .._core import Classes, Kept, Run
from .._errors import AnswerRefused
from .._results import SavedPause
from .._results.journals import PauseChange, Verdict


def ms_until(time_ms: int | None) -> int | None:
    """A store has its own clock, so it is told spans and not times."""
    return None if time_ms is None else time_ms - int(time.time() * 1000)


def borrowed_classes(marks: Iterable[Sequence[str]] | None) -> Classes | None:
    """For an answer that is given with no workflow at hand. The pause notes which codecs its own has."""
    if not marks:
        return None
    from .._values import borrowed

    return Classes(borrowed(marks))


class StoredPauses:
    def __init__(self, compiled: Compiled, run: Run, unsettled: dict[str, str]) -> None:
        self._fields = compiled.pause_fields
        self._schemas = compiled.answer_schemas
        self._codecs = compiled.codecs.marks if compiled.codecs else None
        self._run = run
        self._unsettled = unsettled
        self._verdicts: dict[str, Verdict] = {}
        self._claims: dict[str, int] = {}

    def waiting(self) -> list[SavedPause]:
        """Those that the store has no verdict on."""
        return [
            SavedPause.from_json(text)
            for pause, text in self._unsettled.items()
            if pause not in self._verdicts
        ]

    def take(self, verdicts: Sequence[Verdict]) -> None:
        for verdict in verdicts:
            # The store repeats a verdict until it hears that it was acted on, and judges the owner's own
            # answer when that is committed.
            if self._verdicts.get(verdict.pause) != verdict and verdict.pause not in self._claims:
                self._verdicts[verdict.pause] = verdict
                self._run.settle_pause(
                    verdict.pause, Kept.from_json(verdict.answer) if verdict.answer else None
                )

    def claim(self, pause: str) -> None:
        """For an answer that comes with the resume."""
        if verdict := self._verdicts.get(pause):
            why = "it has been answered already" if verdict.answer else "its deadline has passed"
            raise AnswerRefused(
                f"the answer to `{pause}` was refused: {why}. Resume the run without an answer to it"
            )
        self._claims[pause] = int.from_bytes(os.urandom(7))

    def changes(self, reported: Iterable[tuple[str, str, Any]]) -> Iterator[PauseChange]:
        for pause, kind, details in reported:
            if kind in ("opened", "replaced"):
                node = details["graph"], details["node"]
                more = {
                    "fields": self._fields[node],
                    "schema": self._schemas.get(node),
                    "codecs": self._codecs,
                }
                text = SavedPause(**details | more).to_json()
                if self._unsettled.get(pause) != text or kind == "replaced":
                    self._unsettled[pause] = text
                    yield PauseChange(kind, pause, text, ms_left=ms_until(details["deadline"]))
            elif kind == "refused":
                yield PauseChange(kind, pause, details, self._verdicts[pause].token)
            elif kind == "dropped":
                self._unsettled[pause] = ""
                yield PauseChange(kind, pause)
            else:
                self._unsettled.pop(pause, None)
                token = self._claims.pop(pause, None)
                yield (
                    PauseChange(kind, pause) if token is None else PauseChange("claimed", pause, token=token)
                )

    def leftovers(self, pending: Iterable[SavedPause]) -> list[PauseChange]:
        """For a run that has paused: those that it did not come to, whose verdicts would wake it for ever."""
        ids = self._unsettled.keys() - {pause.id for pause in pending}
        return [PauseChange("settled", pause) for pause in ids]
