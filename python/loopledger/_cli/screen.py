"""Draws progress at the foot of a terminal, with rich."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence

from rich.cells import set_cell_size
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from .output import printable


class Screen:
    """A region that is redrawn, and erased at the end. What is printed meanwhile scrolls by above it."""

    def __init__(self) -> None:
        self._console = Console(file=sys.stderr, markup=False, emoji=False, highlight=False)
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self._live.start()
        self._console.show_cursor()  # or it would stay hidden after a kill

    def erase(self) -> None:
        self._live.stop()

    def print(self, label: str, text: str) -> None:
        self._console.print(_labelled(label, text))

    def room_beside(self, label: str, text: str) -> int:
        """Counts the characters of `text` that fit on one line after `label`."""
        width = max(20, self._console.width - len(label) - 4)
        return len(set_cell_size(text[: width + 1], width))

    def draw_run(
        self, replies: Sequence[tuple[str, str]], spinner: str, running: str, facts: Iterable[str]
    ) -> None:
        """Shows a line for each labelled reply that is streaming, and a line of status below them."""
        status = Text.assemble(
            (f"{spinner} ", "cyan"),
            (printable(running), "bold"),
            ("".join(f" · {fact}" for fact in facts if fact), "dim"),
            no_wrap=True,
            overflow="ellipsis",
        )
        shown = replies[-max(1, self._console.height // 2) :]
        self._live.update(Group(*(_labelled(*reply) for reply in shown), status), refresh=True)

    def draw_bar(self, share: float | None, facts: Iterable[str]) -> None:
        """Shows a progress bar, which pulses if `share` is unknown."""
        line = Table.grid(padding=(0, 1))
        line.add_column()
        line.add_column(no_wrap=True)
        line.add_row(ProgressBar(None if share is None else 1, share or 0, width=24), " · ".join(facts))
        self._live.update(line, refresh=True)


def _labelled(label: str, text: str) -> RenderableType:
    return Text.assemble((printable(f"{label} │ "), "cyan"), printable(text))
