"""What a load notes of a fault. Only one that fails needs `report`, which makes an error of them."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from .model import Location, Span

QUOTE_IT = "if it is text, put it in quotes"


class Mistake(NamedTuple):
    """A fault before its line is known. It lies at `span` in the text, or else at `at` in the data."""

    message: str
    suggestion: str | None = None
    at: Location = ()
    span: Span | None = None
    mark: str | int | None = None
    on_key: bool = False
    near: tuple[str, Collection[str]] | None = None


Place = tuple[str, int, str | None, Span]
"""Where a mistake stands in Python's source: the file, the line, its text, and what to mark in that."""

Locate = Callable[[Mistake, bool], Place]
"""Its second argument says whether the mistake is shown, and so needs its marker."""


class Unreadable(Exception):
    """A mistake after which there is no data to check."""

    def __init__(self, mistake: Mistake) -> None:
        self.mistake = mistake
