"""Writes data to standard output and messages to standard error, and tells of Ctrl-C."""

from __future__ import annotations

import importlib
import os
import re
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import IntEnum
from pathlib import Path
from typing import Any, NoReturn, TextIO

import click

from .._core import load_json
from .._errors import InputError
from .._results import Result
from .._values import readable_json

_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]"  # slow to compile, and often not needed

_PATIENCE_SECONDS = 0.5


class Exit(IntEnum):
    SUCCESS = 0
    FAILED = 1
    BAD_INPUT = 2
    PAUSED = 3
    INTERRUPTED = 130


def take_stdout() -> TextIO:
    """Returns the real standard output. Whatever else is printed from now on goes to standard error.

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
    """Lifts Python's limit on an integer's digits, so that what a run has made is printed whole."""
    limit = sys.get_int_max_str_digits()
    sys.set_int_max_str_digits(0)
    try:
        yield
    finally:
        sys.set_int_max_str_digits(limit)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Tells the user that the block has written this file, or why it could not."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path} can't be written: {error.strerror}") from error
    say(f"Wrote {path}")


def say(text: str, colour: str | None = None) -> None:
    click.secho(printable(text), file=sys.stderr, fg=None if os.environ.get("NO_COLOR") else colour)


def fail(text: str, status: Exit) -> NoReturn:
    say(text)
    raise click.exceptions.Exit(status)


def printable(text: str) -> str:
    """Escapes control characters, so that text from a model or a file can't command the terminal."""
    return re.sub(_CONTROL, lambda match: f"\\u{ord(match[0]):04x}", text.replace("\r\n", "\n"))


def stderr_is_terminal() -> bool:
    return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


def user_traceback(error: BaseException) -> str:
    """Formats a traceback from the first frame that is neither loopledger's nor the import system's."""
    ours = (os.path.dirname(os.path.dirname(__file__)) + os.sep, importlib.__file__, "<frozen ")
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(ours):
        frames = frames.tb_next
    if frames is None and not isinstance(error, SyntaxError | SystemExit):
        return ""
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


ctrl_c_was_pressed = threading.Event()


@contextmanager
def interruptible(advice: str) -> Iterator[None]:
    """Tells the user what Ctrl-C does, and leaves at once on a second one. `advice` is how to go on.

    The signal is overheard through the wake-up descriptor, since a handler of our own would switch off the
    engine's. The listener stays after the block, because Python also waits for threads at exit.
    """
    unsaid = [f"Interrupted. {advice}".strip()]
    lock = threading.Lock()

    def say_farewell() -> None:
        with lock:
            if unsaid:
                say(unsaid.pop())

    signals, wakeup = socket.socketpair()
    wakeup.setblocking(False)
    signal.set_wakeup_fd(wakeup.detach(), warn_on_full_buffer=False)
    threading.Thread(target=_listen, args=(signals, say_farewell), daemon=True).start()
    try:
        yield
    except KeyboardInterrupt:
        say_farewell()
        raise


def _listen(signals: socket.socket, say_farewell: Callable[[], None]) -> None:
    def wait_for_ctrl_c() -> None:
        while signal.SIGINT not in (numbers := signals.recv(4096)):
            if not numbers:  # an executor has closed the descriptor
                raise SystemExit

    wait_for_ctrl_c()
    ctrl_c_was_pressed.set()
    time.sleep(_PATIENCE_SECONDS)
    # An executor's forked children report the same key press through the same descriptor.
    signals.setblocking(False)
    with suppress(BlockingIOError):
        signals.recv(4096)
    signals.setblocking(True)
    say("Waiting for the steps under way to end. Ctrl-C again leaves at once.")
    wait_for_ctrl_c()
    say_farewell()
    os._exit(Exit.INTERRUPTED)
