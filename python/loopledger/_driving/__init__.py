"""The threads, event loops and timers that a run asks for. What to do next is the extension's decision."""

from .nesting import blocking_context
from .process import asyncio_part
from .stop_signal import StopSignal
from .threads import start_daemon

__all__ = ["StopSignal", "asyncio_part", "blocking_context", "start_daemon"]
