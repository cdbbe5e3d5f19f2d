"""The threads, event loops and timers that a run asks for. The extension decides what runs next.

What needs asyncio is in the module `tasks`, which is imported only on first use: see `asyncio_part`.
"""

from .driver import BlockingDriver, StopSignal, ThreadWaker, block_for
from .nesting import (
    Reader,
    background_number,
    background_threads,
    blocked_readers,
    blocked_threads,
    blocking_context,
    functions_under_way,
    need_thread,
)
from .threads import MAX_THREADS, RLock, after_fork, executor_threads, start_daemon
from .waits import (
    GRACE_SECONDS,
    KEPT,
    Blocking,
    Promise,
    Soon,
    Until,
    Wait,
    Waiting,
    asyncio_part,
    block,
    finish_anywhere,
    finish_async,
    finish_blocking,
    loop_of_this_thread,
)

__all__ = [
    "GRACE_SECONDS",
    "KEPT",
    "MAX_THREADS",
    "Blocking",
    "BlockingDriver",
    "Promise",
    "RLock",
    "Reader",
    "Soon",
    "StopSignal",
    "ThreadWaker",
    "Until",
    "Wait",
    "Waiting",
    "after_fork",
    "asyncio_part",
    "background_number",
    "background_threads",
    "block",
    "block_for",
    "blocked_readers",
    "blocked_threads",
    "blocking_context",
    "executor_threads",
    "finish_anywhere",
    "finish_async",
    "finish_blocking",
    "functions_under_way",
    "loop_of_this_thread",
    "need_thread",
    "start_daemon",
]
