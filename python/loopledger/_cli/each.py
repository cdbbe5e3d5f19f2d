"""`run --each`: one run, and one line of output, for each input in a file."""

from __future__ import annotations

import os
import re
import sys
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from typing import Any, BinaryIO, TextIO

from .._batch import WAYS_ON
from .._errors import InputError, ResumeError
from .._results import FINISHED, Result, output_of
from .._views.wording import counted
from .._workflow import Workflow
from .interrupts import interruptible
from .line_keys import LineKeys
from .lines import Line, Lines
from .live import BatchDisplay
from .outcome import exit_status, next_steps
from .output import Exit, say, stderr_is_terminal, write_json, write_result

_WORST_FIRST = {Exit.BAD_INPUT: "refused", Exit.FAILED: "failed", Exit.PAUSED: "paused"}
_WAYS_ON = "Add `--changed redo` to run it again, or `--changed keep` to take the old result"
_MOST_REFUSED_AT_FIRST = 20
_FIELD_OF = re.compile(r"(\w+)\.(\w+)")


class Each:
    def __init__(
        self,
        workflow: Workflow,
        file: BinaryIO,
        common_input: Mapping[str, Any],
        where: str | None,
        key: str | None,
    ):
        self._workflow = workflow
        self._file = file
        self._common_input = common_input
        self._where = where
        self._key = key
        self._under_way: deque[Line] = deque()
        self._last_key = ""
        self._outcomes: Counter[Exit] = Counter()
        self._size = os.fstat(file.fileno()).st_size if file.seekable() else 0
        self._bytes_done = 0

    def run(self, out: TextIO, as_json: bool, **map_options: Any) -> Exit:
        is_stored = map_options["store"] is not None
        keys = LineKeys(self._workflow, map_options["store"], self._key) if is_stored else None
        # `map` asks for an input's key as it takes the input.
        batch = self._workflow.map(
            self._inputs(keys), key=(lambda _: self._last_key) if keys else None, **map_options
        )
        has_bar = stderr_is_terminal()
        with (
            interruptible("Run the same command again to go on." if is_stored else ""),
            batch,
            BatchDisplay(self._share_done, self._counts) if has_bar else nullcontext(),
        ):
            for line, result in self._unless_all_refused(self._with_lines(batch)):
                # On a terminal, results must scroll by above the bar like everything else.
                self._report(
                    line, result, sys.stderr if has_bar and out.isatty() else out, as_json, is_stored
                )
        summary = self._counts()
        if batch.skipped:
            summary += f"; skipped {batch.skipped:,} that had finished before (--no-store runs them afresh)"
        say(summary)
        return next((status for status in _WORST_FIRST if self._outcomes[status]), Exit.SUCCESS)

    def _inputs(self, keys: LineKeys | None) -> Iterator[dict[str, Any] | InputError]:
        wanted = _names_read(self._workflow) | ({self._key} if self._key else set())
        for line in Lines(self._file, self._workflow._definition.input_fields, wanted, self._common_input):
            self._under_way.append(line)
            input = line.input
            if not isinstance(input, InputError):
                input = {**self._common_input, **input}
                try:
                    self._last_key = keys.of(input) if keys else ""
                except InputError as error:
                    input = error
            yield input

    def _with_lines(self, results: Iterator[Result]) -> Iterator[tuple[Line, Result]]:
        try:
            for result in results:
                yield self._under_way.popleft(), result
        except ResumeError as error:
            place = f"{self._file.name}:{self._under_way[0].number}"
            raise ResumeError(f"{place}: {str(error).replace(WAYS_ON, _WAYS_ON)}") from None

    def _unless_all_refused(self, results: Iterator[tuple[Line, Result]]) -> Iterator[tuple[Line, Result]]:
        """A file of the wrong kind would get the same message for each of its lines."""
        first = []
        for line, result in results:
            first.append((line, result))
            if exit_status(result) != Exit.BAD_INPUT or len(first) == _MOST_REFUSED_AT_FIRST:
                break
        if len(first) > 1 and exit_status(first[-1][1]) == Exit.BAD_INPUT:
            how_many = (
                f"The first {len(first)}" if len(first) == _MOST_REFUSED_AT_FIRST else f"All {len(first)}"
            )
            raise InputError(
                f"{self._failure(*first[0])}\n{how_many} inputs were refused, so the batch stops."
            )
        yield from first
        yield from results

    def _failure(self, line: Line, result: Result) -> str:
        if isinstance(line.input, InputError):
            return str(line.input)
        return f"{self._file.name}:{line.number}: {str(result.error).replace(WAYS_ON, _WAYS_ON)}"

    def _report(self, line: Line, result: Result, out: TextIO, as_json: bool, is_stored: bool) -> None:
        status = exit_status(result)
        self._outcomes[status] += 1
        self._bytes_done = line.end
        if as_json:
            write_result(out, result, one_line=True)
        else:
            write_json(out, output_of(result) if result.status in FINISHED else None, one_line=True)
        if status == Exit.PAUSED:
            steps = "\n".join(next_steps(result, self._where, is_stored=is_stored))
            say(f"{self._file.name}:{line.number}: {steps}")
        elif status != Exit.SUCCESS:
            say(self._failure(line, result), "red")

    def _counts(self) -> str:
        outcomes = self._outcomes.copy()
        others = [f"{outcomes[status]:,} {word}" for status, word in _WORST_FIRST.items() if outcomes[status]]
        return ", ".join([counted(outcomes.total(), "input"), *others])

    def _share_done(self) -> float | None:
        return min(1, self._bytes_done / self._size) if self._size else None


def _names_read(workflow: Workflow) -> set[str]:
    """The fields of the input that are declared, or that a binding names. They tell a table's header."""
    definition = workflow._definition
    nodes = definition.graph.nodes
    inputs = {"input", *(node.id for node in nodes if node.type == "start" and node.output is None)}
    paths = (
        path
        for node in nodes
        for each in (node.variables or node.output or {}).values()
        for path in each.sources
    )
    named = {found[2] for found in map(_FIELD_OF.match, paths) if found and found[1] in inputs}
    return named | {field.name for field in definition.input_fields}
