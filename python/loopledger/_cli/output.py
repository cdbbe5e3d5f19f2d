"""Standard output is for data, standard error for people, and the exit status for scripts."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import TYPE_CHECKING, Any, NoReturn, TextIO

import click

from .._core import load_json
from .._values import readable_json

if TYPE_CHECKING:
    from .._results import Result

_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]"  # slow to compile, and often not needed


class Exit(IntEnum):
    SUCCESS = 0
    FAILED = 1
    BAD_INPUT = 2
    PAUSED = 3
    INTERRUPTED = 130


def take_stdout() -> TextIO:
    """The real standard output. Whatever else is printed from now on goes to standard error.

    The descriptor is redirected too, for C extensions and child processes, and never put back, for
    threads and exit handlers that print late.
    """
    descriptor = os.dup(1)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    # A lone surrogate, which UTF-8 can't hold, comes out as JSON's own escape for it.
    out = open(descriptor, "w", encoding="utf-8", errors="backslashreplace", buffering=1)  # noqa: SIM115
    return click.get_current_context().with_resource(out)


def write_json(out: TextIO, value: Any, *, one_line: bool = False) -> None:
    is_terminal = out.isatty()
    with integers_of_any_size():
        text = readable_json(value, 2 if is_terminal and not one_line else None)
    out.write((printable(text) if is_terminal else text) + "\n")


def write_result(out: TextIO, result: Result, *, one_line: bool = False) -> None:
    if out.isatty():
        write_json(out, load_json(result.to_json()), one_line=one_line)
    else:
        print(result.to_json(), file=out)


@contextmanager
def integers_of_any_size() -> Iterator[None]:
    """Python's limit on digits guards the parsing of input; what a run has made is printed whole."""
    limit = sys.get_int_max_str_digits()
    sys.set_int_max_str_digits(0)
    try:
        yield
    finally:
        sys.set_int_max_str_digits(limit)


def say(text: str, colour: str | None = None) -> None:
    click.secho(printable(text), file=sys.stderr, fg=None if os.environ.get("NO_COLOR") else colour)


def fail(text: str, status: Exit) -> NoReturn:
    say(text)
    raise click.exceptions.Exit(status)


def printable(text: str) -> str:
    """Text from a model or a file must not be able to command the terminal."""
    return re.sub(_CONTROL, lambda match: f"\\u{ord(match[0]):04x}", text.replace("\r\n", "\n"))


def stderr_is_terminal() -> bool:
    return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


def user_traceback(error: BaseException) -> str:
    """The traceback from the first frame that is neither loopledger's nor the import system's."""
    import importlib
    import traceback

    ours = (os.path.dirname(os.path.dirname(__file__)) + os.sep, importlib.__file__, "<frozen ")
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(ours):
        frames = frames.tb_next
    if frames is None and not isinstance(error, SyntaxError | SystemExit):
        return ""
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()
