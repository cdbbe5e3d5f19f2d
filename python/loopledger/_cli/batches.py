"""`run --each`: one run, and one line of output, for each input in a file."""

from __future__ import annotations

import hashlib
import json
import multiprocessing
import os
import signal
import socket
import sys
import threading
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, BinaryIO, TextIO

from .._batch import WAYS_ON
from .._definition import input_reads, whole_number
from .._errors import InputError, ResumeError
from .._results import FINISHED, Result, output_of, shortened
from .._views.wording import counted
from .._workflow import Workflow, compiled_of
from .input_files import Line, Lines
from .launch import Launch, names_a_file
from .output import Exit, fail, interruptible, say, stderr_is_terminal, write_json, write_result
from .progress import BatchDisplay
from .single_run import exit_status, next_steps

_WORST_FIRST = {Exit.BAD_INPUT: "refused", Exit.FAILED: "failed", Exit.PAUSED: "paused"}
_WAYS_ON = "Add `--changed redo` to run it again, or `--changed keep` to take the old result"
_MOST_REFUSED_AT_FIRST = 20

_DIGITS = 20
_CONNECT_SECONDS = 10


class Each:
    """Runs a workflow on each input of a file, and prints the outputs in order."""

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
        keys = LineKeys(self._workflow, self._key) if is_stored else None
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
        if map_options.get("changed") == "redo" and (trusted := batch.trusted):
            say(f"Took on trust: {'; '.join(shortened(trusted))}")
        return next((status for status in _WORST_FIRST if self._outcomes[status]), Exit.SUCCESS)

    def _inputs(self, keys: LineKeys | None) -> Iterator[dict[str, Any] | InputError]:
        wanted = _names_read(self._workflow) | ({self._key} if self._key else set())
        for line in Lines(
            self._file, compiled_of(self._workflow).definition.input_fields, wanted, self._common_input
        ):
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
        """Stops the batch if its first inputs are all refused, as those of a file of the wrong kind are."""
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
    """Lists the input's fields that are declared or that a binding reads, to find a table's header by."""
    definition = compiled_of(workflow).definition
    return {*filter(None, input_reads(definition.graph)), *(field.name for field in definition.input_fields)}


class LineKeys:
    """Gives each line the id of its run, by which a restarted batch finds it again."""

    def __init__(self, workflow: Workflow, field: str | None) -> None:
        self._workflow = workflow
        self._field = field
        self._seen: Counter[bytes] = Counter()
        self._inputs_by_key: dict[str, bytes] = {}

    def of(self, input: Mapping[str, Any]) -> str:
        """Returns the id of a line's run. It must be called once for each line, in order."""
        digest = _digest(input)
        if self._field is None:
            self._seen[digest] += 1
            identity = ascii((self._workflow.name, digest, self._seen[digest]))
            return hashlib.sha256(identity.encode()).hexdigest()[:_DIGITS]
        return self._given_key(self._field, input, digest)

    def _given_key(self, field: str, input: Mapping[str, Any], digest: bytes) -> str:
        value = whole_number(input.get(field))
        if value in (None, ""):
            raise InputError(f"it has no `{field}`, which --key names")
        if type(value) not in (str, int):
            raise InputError(f"its `{field}`, which --key names, must be text or a whole number")
        if self._inputs_by_key.setdefault(str(value), digest) != digest:
            raise InputError(f"an earlier line with another input has the same `{field}`, which --key names")
        return str(value)


def _digest(input: Mapping[str, Any]) -> bytes:
    """Hashes an input. The order of its keys does not count, and `2.0` equals `2`."""
    plain = json.loads(json.dumps(input, default=str), parse_float=lambda text: whole_number(float(text)))
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).digest()[:16]


def on_workers(
    launch: Launch, workers: int | None, processes: int | None, dask: str | None, *, uses_sqlite: bool
) -> AbstractContextManager[dict[str, Any]]:
    """Gives the options with which a batch runs on threads, processes or Dask."""
    if processes and (workers or dask):
        raise InputError("--processes can't be combined with --workers or --dask")
    if dask:
        return _on_dask(dask, workers, launch, uses_sqlite=uses_sqlite)
    return _on_processes(processes, launch) if processes else nullcontext({"workers": workers})


@contextmanager
def _on_processes(count: int, launch: Launch) -> Iterator[dict[str, Any]]:
    # Not forked: the executors' modules may have started threads.
    with ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _start_worker, (launch,)) as pool:
        try:
            yield {"on": pool}
        except BrokenExecutor:
            fail("A worker process died. Run the same command again to go on.", Exit.FAILED)
        except BaseException:
            for worker in multiprocessing.active_children():
                worker.kill()
            raise


def _start_worker(launch: Launch) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    launch.import_modules()


def _exit_with_parent() -> None:
    """Ends this process when the batch's does, or it would keep its run from the restarted batch."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


@contextmanager
def _on_dask(
    address: str, workers: int | None, launch: Launch, *, uses_sqlite: bool
) -> Iterator[dict[str, Any]]:
    try:
        import cloudpickle  # type: ignore[import-untyped]
        from distributed import Client
    except ImportError as error:
        raise InputError(f"--dask needs Dask ({error}); install loopledger with its `dask` extra") from error

    # The workers have installed modules, but not the user's files.
    for spec, module in launch.import_modules().items():
        if names_a_file(spec):
            cloudpickle.register_pickle_by_value(module)
    connect: Any = Client  # which has no annotations
    try:
        client = connect(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"--dask: no scheduler answers at {address} ({error})") from error
    with client:
        hosts = set(client.run(socket.gethostname).values())
        if uses_sqlite and hosts - {socket.gethostname()}:
            raise InputError(
                "--dask: workers on other machines can't share a SQLite file; "
                "use --store postgresql://... or --no-store"
            )
        yield {"on": client.get_executor(), "workers": workers or sum(client.nthreads().values()) or None}
