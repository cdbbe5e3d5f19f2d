"""`Workflow.map`: one run for each input, on threads or on any `concurrent.futures.Executor`."""

from .assignment import NOTHING, Assignment, Item, ItemOutcome, Usage, combined
from .batch import Batch, checked_limits, map_inputs, outcomes_of
from .staleness import WAYS_ON

__all__ = [
    "NOTHING",
    "WAYS_ON",
    "Assignment",
    "Batch",
    "Item",
    "ItemOutcome",
    "Usage",
    "checked_limits",
    "combined",
    "map_inputs",
    "outcomes_of",
]
