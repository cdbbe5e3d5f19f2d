"""What a caller asks of a run: the public options, their checks, and the request that they become."""

import os
import time
from collections.abc import Callable, Collection, Mapping
from contextvars import Context
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache
from math import ceil
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, TypeAlias, TypedDict

from .._definition import whole_number
from .._errors import InputError
from .._results import Checkpoint, History, JournaledRun, Journals, JournalWriter, Pause, Result, Trial
from .._types import Deps

if TYPE_CHECKING:
    from .._stores import PendingPause, Store
else:
    PendingPause = Store = object  # a run without a store imports none

Where: TypeAlias = Store | str | os.PathLike[str] | None
Origin: TypeAlias = Checkpoint | Result | str | None

_MAX_TAGS = 32
# PostgreSQL can't index more than about 2,700 bytes.
_MAX_TAG_LENGTH = 300


class RunOptions(TypedDict, Generic[Deps], total=False):
    timeout: float | None
    store: Where
    run_id: str | None
    token_budget: int | None
    tags: Mapping[str, str] | None
    deps: Deps
    reuse: Result | Checkpoint | str | Literal[False] | None
    rerun: Collection[str] | None


class ResumeOptions(RunOptions[Deps], total=False):
    pause: str | Pause | PendingPause | None
    answers: Mapping[str, Any] | None
    input: Any
    fresh: Collection[str]
    upgrade: bool
    restart: Collection[str]


class StartOptions(RunOptions[Deps], total=False):
    at: datetime | timedelta | None
    group: str | None


RUN_OPTIONS = RunOptions.__optional_keys__
RESUME_OPTIONS = ResumeOptions.__optional_keys__


class Resume(NamedTuple):
    """The run that a request goes on with, and what the caller changes in it."""

    origin: Origin
    answer: Any = None
    pause: Any = None  # its id, or an object that has it
    answers: Mapping[str, Any] | None = None
    fresh: Collection[str] = ()
    upgrade: bool = False
    restart: Collection[str] = ()
    revives: bool = True  # whether a run that `store.cancel` has ended may go on
    keeps_store: bool = False  # the run goes on in the store that `origin` came from
    # A worker gives the run that it has taken over. `origin` is then its id, or its last result here.
    taken: tuple[JournalWriter, JournaledRun] | None = None


class Replay(NamedTuple):
    """The recording that a request takes its input and its steps from. Only the `live` nodes are called.

    With `permits` in place of `live`, the run is a backtest of the recording.
    """

    earlier: Result
    live: Collection[str] = ()
    permits: Any = None  # the `Permits` of `rules.py`


@dataclass(slots=True)  # quicker to make and to read than a named tuple
class RunRequest:
    """Everything that is asked of one run. A call, a batch, a chat, a replay and a worker each make one."""

    context: Context  # the context variables that executors see
    input: Any = None  # for a resume, the changes to the input
    resume: Resume | None = None
    timeout: float | None = None
    store: Journals | None = None
    run_id: str | None = None
    token_budget: int | None = None
    tags: Mapping[str, str] | None = None
    deps: Any = None
    reuse: object = None  # for a resume, None keeps what the run reuses
    rerun: object = None
    replay: Replay | None = None
    key_scope: int | None = None  # in place of the workflow's, to give the run other `ctx.key`s
    notes: Mapping[str, Any] | None = None  # kept in the run's stored summary
    history: History | None = None  # a chat's messages, which the store keeps apart from the input
    arrival: Any = None  # what the store tells the run's chat when it enters the run
    is_patient: bool = False  # the run queues for shared executors instead of failing
    due_in: int = 0  # for a queued run: the ms until a worker may take it
    group: str | None = None  # likewise: whose turns it takes
    trial: Trial | None = None  # makes it a backtest's run in its store. Only such a request resumes one


def run_request(context: Context, input: Any, options: Mapping[str, Any], **own: Any) -> RunRequest:
    """Checks a caller's `RunOptions` and returns the request. `own` sets its other fields."""
    request = RunRequest(context, input, **_opened(check_options(options, RUN_OPTIONS)), **own)
    check_tags_are_kept(request.tags, request.store)
    return request


def start_request(input: Any, options: Mapping[str, Any]) -> RunRequest:
    """Checks a caller's `StartOptions` and returns the request."""
    given = check_options(options, StartOptions.__optional_keys__)
    if "store" not in given:
        raise InputError("`start` needs the `store` from which a worker will take the run")
    if "deps" in given:
        raise InputError("`start` takes no `deps`, since they are never stored. Give them to the `Worker`")
    if (at := given.pop("at", None)) is not None:
        if not isinstance(at, datetime | timedelta):
            raise InputError(f"`at` is a datetime, or a timedelta from now, not {at!r:.80}")
        try:
            seconds = at.total_seconds() if isinstance(at, timedelta) else at.timestamp() - time.time()
        except (OSError, OverflowError, ValueError) as error:
            raise InputError(f"`at` is too far from now for this system's clock: {at!r}") from error
        given["due_in"] = ceil(seconds * 1000)
    return RunRequest(Context(), input, **_opened(given))


def resume_request(
    context: Context,
    origin: Origin,
    answer: Any,
    options: Mapping[str, Any],
    revives: bool = True,
    **own: Any,
) -> RunRequest:
    """Checks a caller's `ResumeOptions` and returns the request. `own` sets its other fields."""
    checked = check_options(options, RESUME_OPTIONS)
    given = {name: value for name, value in checked.items() if name in RUN_OPTIONS}
    get = options.get
    changes = get("pause"), get("answers"), get("fresh") or (), get("upgrade", False), get("restart") or ()
    resume = Resume(origin, answer, *changes, revives, "store" not in options)
    return RunRequest(context, get("input"), resume, **_opened(given), **own)


def _opened(given: dict[str, Any]) -> dict[str, Any]:
    if "store" in given:
        given["store"] = store_at(given["store"])
    return given


def check_options(options: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    """Returns the options that are not None. Raises for one that is not `known`, or of the wrong kind."""
    given = {}
    for name, value in options.items():
        if name not in known:
            names = ", ".join(sorted({"check", *known}))
            raise TypeError(f"there is no option `{name}`; there are {names}. The input is one mapping")
        if value is not None:
            given[name] = _CHECKS[name](value) if name in _CHECKS else value
    return given


def _checked_timeout(timeout: object) -> float:
    if isinstance(timeout, bool) or not isinstance(timeout, (int, float)) or not timeout >= 0:
        raise InputError(f"`timeout` must be a number of seconds, not {timeout!r}")
    return timeout


def _checked_budget(given: object) -> int:
    if type(budget := whole_number(given)) is not int or not 0 <= budget < 2**64:
        raise InputError(f"`token_budget` must be a whole number, not {budget!r}")
    return budget


def _checked_run_id(run_id: object) -> str:
    if not (isinstance(run_id, str) and run_id and run_id.isprintable()):
        raise InputError(f"`run_id` must be printable text, not {run_id!r}")
    return run_id


def _checked_group(group: Any) -> str:
    if not _is_label(group):
        raise InputError(f"`group` is printable text of 1 to {_MAX_TAG_LENGTH} characters, not {group!r:.80}")
    return str.__str__(group)


def checked_tags(tags: object) -> dict[str, str]:
    """Returns the tags as plain texts, or raises `InputError`."""
    if tags is None:
        return {}
    if not isinstance(tags, Mapping) or len(tags) > _MAX_TAGS:
        raise InputError(
            f'`tags` is a mapping of up to {_MAX_TAGS} texts, such as {{"user": "7"}}, not {tags!r:.80}'
        )
    for name, value in tags.items():
        if not (_is_label(name) and _is_label(value)):
            raise InputError(
                f"a tag's name and value are printable texts of 1 to {_MAX_TAG_LENGTH} characters, "
                f"not {name!r:.80} and {value!r:.80}"
            )
    return {str.__str__(name): str.__str__(value) for name, value in tags.items()}


_CHECKS: Mapping[str, Callable[[Any], Any]] = {
    "timeout": _checked_timeout,
    "token_budget": _checked_budget,
    "run_id": _checked_run_id,
    "group": _checked_group,
    "tags": checked_tags,
}


def _is_label(text: object) -> bool:
    return isinstance(text, str) and text.isprintable() and 0 < len(text) <= _MAX_TAG_LENGTH


def names_in(given: object, option: str) -> list[str]:
    """Returns the names in an option that takes one or several."""
    names = [given] if isinstance(given, str) else given
    if not isinstance(names, Collection) or not all(isinstance(name, str) for name in names):
        raise InputError(f"`{option}` must be a list of names, not {given!r}")
    return list(names)


def store_at(where: Where) -> Journals | None:
    """Returns the store that an option names, without connecting to it."""
    return None if where is None else _store_opener()(where)


@cache
def _store_opener() -> Callable[..., Journals]:
    from .._stores import repository_of  # it stands on the kernel

    return repository_of


def check_tags_are_kept(tags: object, store: object) -> None:
    if tags and store is None:
        raise InputError("`tags` are for finding a run in its store, so they need `store`")
