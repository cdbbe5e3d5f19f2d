"""Shows the progress of a run or a batch on a terminal.

Nothing here is called for a step: a thread looks at the run's counters a few times a second.
"""

from __future__ import annotations

import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self

from .._core import Event
from .._views import wording
from .output import ctrl_c_was_pressed

if TYPE_CHECKING:
    from .screen import Screen

EVENT_KINDS = frozenset({"token", "tool_call", "tool_error", "retry", "emit"})

_FIRST_DRAW_SECONDS = 0.4
_REDRAW_SECONDS = 0.2
_SPINNER = "|/-\\"
_SHOWN_NODES = 3
_REMEMBERED_REPLIES = 256

_Execution = tuple[str | None, str, int]  # frame, node, execution index


class Display(ABC):
    """Redraws the foot of the terminal from a thread of its own, while it is entered."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._screen: Screen | None = None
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
            if self._screen:
                self._screen.erase()

    @abstractmethod
    def draw(self, screen: Screen) -> None: ...

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    @property
    def screen(self) -> Screen:
        with self._lock:
            if self._screen is None:
                from .screen import Screen  # rich is slow to import, and a quick run draws nothing

                self._screen = Screen()
            return self._screen

    def redraw(self) -> None:
        with self._lock:
            self.draw(self.screen)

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
        while (fitting := self.screen.room_beside(_name(execution), rest)) < len(rest):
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
        with self._lock:
            self.screen.print(_name(execution), text)

    def draw(self, screen: Screen) -> None:
        progress = self._progress()
        names = [_name(execution) for execution in progress["running"][:_SHOWN_NODES]]
        if (others := len(progress["running"]) - len(names)) > 0:
            names.append(f"{others:,} more")
        facts = (
            wording.counted(progress["steps"], "step"),
            wording.duration(self.elapsed * 1000),
            wording.tokens(progress["usage"]),
        )
        spinner = _SPINNER[int(self.elapsed / _REDRAW_SECONDS) % len(_SPINNER)]
        replies = [(_name(execution), text) for execution, text in self._unfinished.copy().items() if text]
        screen.draw_run(replies, spinner, ", ".join(names) or "running", facts)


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


class BatchDisplay(Display):
    """Shows a bar for the share of the file that is done, which is unknown for a pipe."""

    def __init__(self, share: Callable[[], float | None], counts: Callable[[], str]) -> None:
        super().__init__()
        self._share = share
        self._counts = counts

    def draw(self, screen: Screen) -> None:
        share = self._share()
        facts = [self._counts(), wording.duration(self.elapsed * 1000)]
        if share:
            facts = [
                f"{share:.0%}",
                *facts,
                f"{wording.duration(self.elapsed * (1 / share - 1) * 1000)} left",
            ]
        screen.draw_bar(share, facts)
