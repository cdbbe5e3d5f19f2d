"""Shows the progress of a run or a batch on a terminal.

Nothing here is called for a step: a thread looks at the run's counters a few times a second.
"""

from __future__ import annotations

import sys
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, Self

from rich.cells import set_cell_size
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from .._core import Event
from .._views import wording
from .output import ctrl_c_was_pressed, printable

EVENT_KINDS = frozenset({"token", "tool_call", "tool_error", "retry", "emit"})

_FIRST_DRAW_SECONDS = 0.4
_REDRAW_SECONDS = 0.2
_SPINNER = "|/-\\"
_SHOWN_NODES = 3
_REMEMBERED_REPLIES = 256

_Execution = tuple[str | None, str, int]  # frame, node, execution index


class Display(ABC):
    """A region at the foot of the terminal that is redrawn, and is gone at the end."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._live: Live | None = None
        # Rich writes after it has let go of its own lock, so a redraw could erase a line printed meanwhile.
        self._lock = threading.RLock()
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._keep_drawing, name="loopledger-progress", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()
        self._erase()

    def _erase(self) -> None:
        with self._lock:
            if self._live:
                self._live.stop()

    @abstractmethod
    def render(self) -> RenderableType: ...

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    @property
    def console(self) -> Console:
        """The console whose output, like that of `sys.stderr`, scrolls by above the region."""
        return self._open().console

    def _open(self) -> Live:
        with self._lock:
            if self._live is None:
                console = Console(file=sys.stderr, markup=False, emoji=False, highlight=False)
                self._live = Live(console=console, auto_refresh=False, transient=True)
                self._live.start()
                console.show_cursor()  # or it would stay hidden after a kill
            return self._live

    def redraw(self) -> None:
        with self._lock:
            self._open().update(self.render(), refresh=True)

    def print(self, line: RenderableType) -> None:
        with self._lock:
            self.console.print(line)

    def _keep_drawing(self) -> None:
        wait = _FIRST_DRAW_SECONDS
        while not (self._done.wait(wait) or ctrl_c_was_pressed.is_set()):
            self.redraw()
            wait = _REDRAW_SECONDS
        self._erase()


class RunDisplay(Display):
    """Shows a run's nodes, rounds, time and tokens, below whatever the models are writing."""

    def __init__(self, progress: Callable[[], Mapping[str, Any]]) -> None:
        super().__init__()
        self._progress = progress
        self._unfinished: dict[_Execution, str] = {}  # the last line of each reply that is streaming
        # Events lag behind the run. Replies that go on after all must not end each other at every token.
        self._taken_for_over: deque[_Execution] = deque(maxlen=_REMEMBERED_REPLIES)
        self._drawn_at = 0.0

    def __exit__(self, *_: object) -> None:
        for execution in list(self._unfinished):
            self._end_reply(execution)
        super().__exit__()

    def show(self, event: Event) -> None:
        execution = (event.frame, event.node, event.execution_index)
        if execution not in self._unfinished and execution not in self._taken_for_over:
            running = set(map(tuple, self._progress()["running"]))
            for earlier in self._unfinished.keys() - running:
                self._end_reply(earlier)
                self._taken_for_over.append(earlier)
        if event.kind == "token":
            self._add_token(execution, str(event.data))
            return
        self._end_reply(execution)
        self._print(execution, _describe(event))

    def _add_token(self, execution: _Execution, token: str) -> None:
        """Adds a token to its reply. Only whole lines are printed, so that parallel replies don't mix."""
        *lines, rest = (self._unfinished.get(execution, "") + token).split("\n")
        width = max(20, self.console.width - len(_name(execution)) - 4)
        while (fitting := len(set_cell_size(rest[: width + 1], width))) < len(rest):
            cut = rest.rfind(" ", 0, fitting) + 1 or fitting
            lines.append(rest[:cut])
            rest = rest[cut:]
        self._unfinished[execution] = rest
        if lines or self.elapsed - self._drawn_at > 0.05:
            self._drawn_at = self.elapsed
            self.redraw()
        for line in lines:
            self._print(execution, line.rstrip())

    def _end_reply(self, execution: _Execution) -> None:
        if rest := self._unfinished.pop(execution, ""):
            self._print(execution, rest)

    def _print(self, execution: _Execution, text: str) -> None:
        self.print(_labelled(execution, text))

    def render(self) -> RenderableType:
        progress = self._progress()
        names = [_name(execution) for execution in progress["running"][:_SHOWN_NODES]]
        if (others := len(progress["running"]) - len(names)) > 0:
            names.append(f"{others:,} more")
        facts = (
            wording.counted(progress["steps"], "step"),
            wording.duration(self.elapsed * 1000),
            wording.tokens(progress["usage"]),
        )
        status = Text.assemble(
            (_SPINNER[int(self.elapsed / _REDRAW_SECONDS) % len(_SPINNER)] + " ", "cyan"),
            (printable(", ".join(names) or "running"), "bold"),
            ("".join(f" · {fact}" for fact in facts if fact), "dim"),
            no_wrap=True,
            overflow="ellipsis",
        )
        replies = [_labelled(*reply) for reply in self._unfinished.copy().items() if reply[1]]
        return Group(*replies[-max(1, self.console.height // 2) :], status)


def _describe(event: Event) -> str:
    match event.kind, event.data:
        case "tool_call", {"name": name, "arguments": arguments}:
            return f"calls {name} {wording.preview(arguments, 200)}"
        case "tool_error", {"name": name, "error": error}:
            return f"{name} failed: {error}"
        case "retry", {"error": error, "delay_ms": delay_ms}:
            return f"trying again in {wording.duration(delay_ms)}: {error}"
    return event.data if isinstance(event.data, str) else wording.preview(event.data, 200)


def _name(execution: _Execution) -> str:
    frame, node, index = execution
    return f"{frame}/{node}[{index}]" if frame else f"{node}[{index}]"


def _labelled(execution: _Execution, text: str) -> RenderableType:
    return Text.assemble((printable(f"{_name(execution)} │ "), "cyan"), printable(text))


class BatchDisplay(Display):
    """Shows a bar for the share of the file that is done. For a pipe, whose size is unknown, it pulses."""

    def __init__(self, share: Callable[[], float | None], counts: Callable[[], str]) -> None:
        super().__init__()
        self._share = share
        self._counts = counts

    def render(self) -> RenderableType:
        share = self._share()
        facts = [self._counts(), wording.duration(self.elapsed * 1000)]
        if share:
            facts = [
                f"{share:.0%}",
                *facts,
                f"{wording.duration(self.elapsed * (1 / share - 1) * 1000)} left",
            ]
        line = Table.grid(padding=(0, 1))
        line.add_column()
        line.add_column(no_wrap=True)
        line.add_row(ProgressBar(None if share is None else 1, share or 0, width=24), " · ".join(facts))
        return line
