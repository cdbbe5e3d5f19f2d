"""Executors: how they are declared, called, and kept from carrying state between runs."""

from .declarations import NodeType, PerRun, ResettableExecutor, Shareable, per_run, pool, shareable
from .ownership import Pool
from .roster import Roster, name_of_executor, shape_behind
from .signatures import Callee, takes

__all__ = [
    "Callee",
    "NodeType",
    "PerRun",
    "Pool",
    "ResettableExecutor",
    "Roster",
    "Shareable",
    "name_of_executor",
    "per_run",
    "pool",
    "shape_behind",
    "shareable",
    "takes",
]
