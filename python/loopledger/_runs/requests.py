"""What a caller asks of a run: the public options, their checks, and the request that they become."""

import os
import time
from collections.abc import Callable, Collection, Mapping
from contextvars import Context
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


class RunRequest(NamedTuple):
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
    check_options(options, RUN_OPTIONS)
    request = _request(context, input, None, options, own)
    check_tags_are_kept(request.tags, request.store)
    return request


def start_request(input: Any, options: Mapping[str, Any], **own: Any) -> RunRequest:
    """Checks a caller's `StartOptions` and returns the request. `own` sets its other fields."""
    check_options(options, StartOptions.__optional_keys__)
    if options.get("store") is None:
        raise InputError("`start` needs the `store` from which a worker will take the run")
    if options.get("deps") is not None:
        raise InputError("`start` takes no `deps`, since they are never stored. Give them to the `Worker`")
    if (at := options.get("at")) is not None:
        if not isinstance(at, datetime | timedelta):
            raise InputError(f"`at` is a datetime, or a timedelta from now, not {at!r:.80}")
        try:
            seconds = at.total_seconds() if isinstance(at, timedelta) else at.timestamp() - time.time()
        except (OSError, OverflowError, ValueError) as error:
            raise InputError(f"`at` is too far from now for this system's clock: {at!r}") from error
        own["due_in"] = ceil(seconds * 1000)
    if (group := options.get("group")) is not None:
        if not _is_label(group):
            raise InputError(
                f"`group` is printable text of 1 to {_MAX_TAG_LENGTH} characters, not {group!r:.80}"
            )
        own["group"] = str.__str__(group)
    return _request(Context(), input, None, options, own)


def resume_request(
    context: Context,
    origin: Origin,
    answer: Any,
    options: Mapping[str, Any],
    revives: bool = True,
    **own: Any,
) -> RunRequest:
    """Checks a caller's `ResumeOptions` and returns the request. `own` sets its other fields."""
    check_options(options, RESUME_OPTIONS)
    get = options.get
    changes = get("pause"), get("answers"), get("fresh") or (), get("upgrade", False), get("restart") or ()
    resume = Resume(origin, answer, *changes, revives, "store" not in options)
    return _request(context, get("input"), resume, options, own)


def _request(
    context: Context, input: Any, resume: Resume | None, options: Mapping[str, Any], own: Mapping[str, Any]
) -> RunRequest:
    get = options.get
    return RunRequest(
        context,
        input,
        resume,
        get("timeout"),
        store_at(get("store")),
        get("run_id"),
        whole_number(get("token_budget")),
        checked_tags(get("tags")),
        get("deps"),
        get("reuse"),
        get("rerun"),
        **own,
    )


def check_options(options: Mapping[str, Any], known: Collection[str]) -> None:
    """Raises for an option that is not among the `known`, and for a limit or an id of the wrong kind."""
    if unknown := options.keys() - known:
        names = ", ".join(sorted({"check", *known}))
        raise TypeError(f"there is no option `{min(unknown)}`; there are {names}. The input is one mapping")
    timeout, token_budget, run_id = (
        options.get("timeout"),
        whole_number(options.get("token_budget")),
        options.get("run_id"),
    )
    if timeout is not None and (
        isinstance(timeout, bool) or not isinstance(timeout, int | float) or not timeout >= 0
    ):
        raise InputError(f"`timeout` must be a number of seconds, not {timeout!r}")
    if token_budget is not None and (type(token_budget) is not int or not 0 <= token_budget < 2**64):
        raise InputError(f"`token_budget` must be a whole number, not {token_budget!r}")
    if run_id is not None and not (isinstance(run_id, str) and run_id and run_id.isprintable()):
        raise InputError(f"`run_id` must be printable text, not {run_id!r}")
    if options.get("tags") is not None:
        checked_tags(options["tags"])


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
