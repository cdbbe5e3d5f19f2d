"""The options of a run, and their checks."""

import os
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeAlias, TypedDict

from .._definition import whole_number
from .._errors import InputError
from .._results import Checkpoint, Pause, Result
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


RUN_OPTIONS = RunOptions.__optional_keys__
RESUME_OPTIONS = ResumeOptions.__optional_keys__


def check_options(options: Mapping[str, Any], known: Collection[str]) -> None:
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
    if "tags" in options:
        checked_tags(options["tags"])


def checked_tags(tags: object) -> dict[str, str]:
    if tags is None:
        return {}
    if not isinstance(tags, Mapping) or len(tags) > _MAX_TAGS:
        raise InputError(
            f'`tags` is a mapping of up to {_MAX_TAGS} texts, such as {{"user": "7"}}, not {tags!r:.80}'
        )
    for name, value in tags.items():
        if not all(
            isinstance(t, str) and t.isprintable() and 0 < len(t) <= _MAX_TAG_LENGTH for t in (name, value)
        ):
            raise InputError(
                f"a tag's name and value are printable texts of 1 to {_MAX_TAG_LENGTH} characters, "
                f"not {name!r:.80} and {value!r:.80}"
            )
    return {str.__str__(name): str.__str__(value) for name, value in tags.items()}


def names_in(given: object, option: str) -> list[str]:
    """An option that takes one name or several."""
    names = [given] if isinstance(given, str) else given
    if not isinstance(names, Collection) or not all(isinstance(name, str) for name in names):
        raise InputError(f"`{option}` must be a list of names, not {given!r}")
    return list(names)


def store_in(options: RunOptions) -> Store | None:
    if (where := options.get("store")) is None:
        return None
    from .._stores import open_store

    return open_store(where, connect=False)


def check_tags_are_kept(options: Mapping[str, Any], store: object) -> None:
    if options.get("tags") and store is None:
        raise InputError("`tags` are for finding a run in its store, so they need `store`")
