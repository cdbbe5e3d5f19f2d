"""Starts runs at the times that cron expressions give."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from itertools import islice
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from .._core import checksum, digest, keep_mapping
from .._errors import InputError
from .._runs import fit_of
from .._stores import Queue, Repository, RunTaken
from .._workflow import Workflow, compiled_of

# A process's own clock may stop, as when a laptop sleeps, so the store's is asked at least this often.
_LONGEST_SLEEP = 60.0


class Schedule:
    """Starts a workflow at set times. Give it to each `Worker` in `schedules`.

    Each time gets one run, however many workers there are. After downtime, only the last missed time does.

    Args:
        workflow: The workflow to start.
        cron: A cron expression, such as `"0 9 * * MON-FRI"`.
        timezone: The name of the expression's time zone, such as `"Europe/Paris"`.
        input: Each run's input.

    Raises:
        InputError: One of these is not acceptable.
    """

    def __init__(self, workflow: Workflow[Any], cron: str, timezone: str = "UTC", input: Any = None) -> None:
        if not isinstance(workflow, Workflow):
            raise InputError(
                f"a `Schedule` takes a `Workflow` from `load` or `build()`, not {type(workflow).__name__}"
            )
        try:
            zone = UTC if timezone == "UTC" else ZoneInfo(timezone)
        except (ZoneInfoNotFoundError, OSError, TypeError, ValueError):
            raise InputError(f'`timezone` is a name such as "Europe/Paris", not {timezone!r}') from None
        try:
            CronSim(cron, datetime.now(UTC))
        except (CronSimError, AttributeError) as error:
            raise InputError(
                f'`cron` is a cron expression such as "0 9 * * MON-FRI", not {cron!r} ({error})'
            ) from None
        compiled = compiled_of(workflow)
        fit_of(compiled)
        self.workflow, self.cron, self.timezone = workflow, cron, timezone
        checked = compiled.checked_input(input)
        # The given input, so that a field with a new default doesn't make it another schedule.
        identity = (
            workflow.name,
            cron.upper().split(),
            timezone,
            digest(keep_mapping(input, "the input", compiled.classes)),
        )
        self._timetable = Timetable(workflow, checked, cron, zone, checksum(ascii(identity).encode()))

    def __repr__(self) -> str:
        return f"Schedule({self.workflow.name!r}, {self.cron!r}, timezone={self.timezone!r})"


def timetable_of(schedule: Schedule) -> Timetable:
    return schedule._timetable  # noqa: SLF001


@dataclass(frozen=True, eq=False)
class Timetable:
    """A `Schedule` as a worker follows it. The store knows it by `digest`."""

    workflow: Workflow[Any]
    input: Any
    cron: str
    zone: tzinfo
    digest: int

    def start_if_due(self, queue: Queue, store: Repository) -> float:
        """Starts the schedule's run if a time has come. Returns the seconds until it must be asked again."""
        done_until, now = (ms / 1000 for ms in queue.schedule_done_until(self.digest))
        due, following = self._around(done_until, now)
        if due is not None:
            # Each worker gives the run the same id, so only one can start it.
            when = f"{datetime.fromtimestamp(due, UTC):%Y-%m-%dT%H:%M:%SZ}"
            name = "".join(filter(str.isprintable, self.workflow.name))[:200]
            with suppress(RunTaken):
                run_id = f"{name}@{when}-{self.digest % 2**32:08x}"
                self.workflow.start(self.input, store=store, run_id=run_id)  # type: ignore[arg-type]
            queue.schedule_done_until(self.digest, round(due * 1000))
        return _LONGEST_SLEEP if following is None else min(following - now, _LONGEST_SLEEP)

    def _around(self, done_until: float, now: float) -> tuple[float | None, float | None]:
        """Returns the latest time after `done_until` that has come, and the first that has not."""
        # Only going forward deals rightly with daylight saving time. Going back just skips a long downtime.
        recent = islice(CronSim(self.cron, datetime.fromtimestamp(now, self.zone), reverse=True), 2, 3)
        start, due = max([done_until, *(time.timestamp() for time in recent)]), None
        for time in CronSim(self.cron, datetime.fromtimestamp(start, self.zone)):
            if time.timestamp() > now:
                return due, time.timestamp()
            if time.timestamp() > done_until:
                due = time.timestamp()
        return due, None
