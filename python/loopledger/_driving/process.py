"""What holds for the whole process. It is apart from `threads`, which many runs never need."""

import os
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

MAX_THREADS = 256


def after_fork(forget: Callable[[], object]) -> None:
    """A forked process has none of its parent's threads."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=forget)


@cache
def asyncio_part() -> Any:
    """The module `tasks`, on first use. An import statement would cost a microsecond each time."""
    return import_module(".tasks", __package__)
