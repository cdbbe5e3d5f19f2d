"""What holds for the whole process. It is apart from `threads`, which many runs never need."""

import os
from collections.abc import Callable

MAX_THREADS = 256


def after_fork(forget: Callable[[], object]) -> None:
    """A forked process has none of its parent's threads."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=forget)
