"""How a run can end. The statuses are the core's."""

from .._core import Status as Status

WENT_WELL = (Status.Success, Status.Paused)
FINISHED = (Status.Success, Status.Partial)
"""There is nothing left to resume."""
