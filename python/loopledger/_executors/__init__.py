"""Executors: how they are declared, called, and kept from carrying state between runs."""

from .conversions import Conversion, bad_variable
from .declarations import NodeType, PerRun, ResettableExecutor, Shareable, per_run, pool, shareable
from .lease import Lease
from .ownership import WAYS_OUT, Pool, Tenancy
from .roster import (
    Entry,
    Executors,
    Leased,
    Roster,
    Wrapper,
    bare_executor,
    keeps_state,
    name_of_executor,
    qualified_name,
    shape_behind,
)
from .signatures import Callee, Shape, shape_of, takes, without_partials

__all__ = [
    "WAYS_OUT",
    "Callee",
    "Conversion",
    "Entry",
    "Executors",
    "Lease",
    "Leased",
    "NodeType",
    "PerRun",
    "Pool",
    "ResettableExecutor",
    "Roster",
    "Shape",
    "Shareable",
    "Tenancy",
    "Wrapper",
    "bad_variable",
    "bare_executor",
    "keeps_state",
    "name_of_executor",
    "per_run",
    "pool",
    "qualified_name",
    "shape_behind",
    "shape_of",
    "shareable",
    "takes",
    "without_partials",
]
