"""The arguments and options that several commands share, and the store that `--store` names."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, TypeVar

import click

from .._definition import whole_number
from .._errors import StoreError
from .._stores import STATUSES, Store, StoredRun, repository_of

Command = TypeVar("Command", bound=Callable[..., Any])

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _pairs(_ctx: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    pairs = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not name or not equals:
            raise click.BadParameter(f"write it as {option.metavar}, with no space around the `=`")
        if name in pairs:
            raise click.BadParameter(f"`{name}` is given twice")
        pairs[name] = value
    return pairs


def pairs(*names: str, metavar: str = "KEY=VALUE", help: str) -> Callable[[Command], Command]:
    return click.option(*names, multiple=True, callback=_pairs, metavar=metavar, help=help)


def not_empty(_ctx: click.Context, _option: click.Parameter, value: Any) -> Any:
    """Refuses an empty value, since an unset shell variable would pick the last run, or another store."""
    if value == "":
        raise click.BadParameter("it is empty; give a value, or leave it out")
    return value


def _only_value(ctx: click.Context, option: click.Parameter, values: tuple[Any, ...]) -> Any:
    if len(values) > 1:
        raise click.BadParameter(f"it takes one value, and is given {len(values)} times")
    return not_empty(ctx, option, values[0]) if values else None


def once(*names: str, **settings: Any) -> Callable[[Command], Command]:
    """Makes an option that refuses to be repeated. Click would silently keep the last value."""
    return click.option(*names, multiple=True, callback=_only_value, **settings)


def is_typed(name: str) -> bool:
    """Tells whether the parameter is on the command line, and not from the environment."""
    return click.get_current_context().get_parameter_source(name) == click.core.ParameterSource.COMMANDLINE


class _Count(click.IntRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        with suppress(ValueError):
            if "." in str(value) and type(whole := whole_number(float(value))) is int:
                value = whole
        return super().convert(value, param, ctx)


class _Time(click.ParamType):  # type: ignore[type-arg]
    """A time span, which becomes a timedelta, or a date, which becomes a datetime."""

    name = "time"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if span := re.fullmatch(r"([0-9]{1,6})([smhdw])", value):
            return timedelta(**{_UNITS[span[2]]: int(span[1])})
        with suppress(ValueError):
            return datetime.fromisoformat(value)
        kinds = "a time span such as 30d or 12h, or a date such as 2030-01-31"
        raise click.UsageError(f"{param and param.opts[0]} is {kinds}, not {value!r}")


class _Target(click.Path):
    """A workflow's file, or `module:name`."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if module_of(value):
            return value
        if value.endswith(".py"):
            self.fail(f"say which graph of this Python file is meant, as in {value}:graph", param, ctx)
        return super().convert(value, param, ctx)


COUNT = _Count(1)
TIME = _Time()
EXISTING_FILE = _Target(exists=True, dir_okay=False)

file = click.argument("file", type=EXISTING_FILE)
run = click.argument("run", required=False, callback=not_empty)
executors = click.option(
    "-x",
    "--executors",
    "modules",
    multiple=True,
    metavar="FILE|MODULE",
    help="Take executors from its `executors` mapping, or else its public callables.",
)
providers = pairs("--provider", "providers", metavar="ID=URL", help="Point a provider at another server.")
mcp = pairs("--mcp", metavar="ID=COMMAND", help="Start an MCP server on stdio for each run.")
input_values = pairs(
    "-i", "values", help="A field of the input. Text, unless it is JSON or has a declared type."
)
input_file = once(
    "--input", "input_file", type=click.File("rb"), metavar="FILE.json", help="The input; - is stdin."
)
tags = pairs("--tag", "tags", metavar="NAME=VALUE", help="A tag by which the run can be found.")
tag_filter = pairs("--tag", "tags", metavar="NAME=VALUE", help="Only runs with this tag.")
store = click.option(
    "--store",
    "where",
    metavar="WHERE",
    envvar="LOOPLEDGER_STORE",
    callback=not_empty,
    help="A SQLite file or postgresql:// URL. Default: $LOOPLEDGER_STORE, else .loopledger/runs.db.",
)
timeout = click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    help="Stop a run after this long.",
)
token_budget = click.option(
    "--token-budget", type=COUNT, metavar="N", help="Stop a run that has used this many tokens."
)
json_list = click.option("--json", "as_json", is_flag=True, help="Print a JSON list.")
first_twenty = click.option(
    "-n", "--limit", type=COUNT, default=20, metavar="N", help="At most N. Default: 20."
)
whole_result = click.option("--json", "as_json", is_flag=True, help="Print the whole result as JSON.")


def output(help: str, **settings: Any) -> Callable[[Command], Command]:
    return click.option(
        "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help=help, **settings
    )


def run_filters(command: Command) -> Command:
    """Adds the options that choose runs. They arrive under the names that `Store.select` takes."""
    status = click.Choice(STATUSES, case_sensitive=False)
    filters = [
        once("--status", type=status, metavar="STATUS", help=f"Only runs that are: {', '.join(STATUSES)}."),
        once("--workflow", metavar="NAME", help="Only runs of this workflow."),
        tag_filter,
        once(
            "--since", type=TIME, metavar="AGE|DATE", help="Only runs started since: 7d, 12h or 2030-01-31."
        ),
        once("--until", type=TIME, metavar="AGE|DATE", help="Only runs started before that."),
        once("--backtest", metavar="NAME", help="The runs of this backtest, in place of the real ones."),
    ]
    for option in reversed(filters):
        command = option(command)
    return command


def module_of(target: str) -> str | None:
    """Returns the module of a `module:name`, or None if `target` is a file's path."""
    module, _, name = target.rpartition(":")
    is_module = module.endswith(".py") or all(part.isidentifier() for part in module.split("."))
    return module if is_module and name.isidentifier() and not Path(target).is_file() else None


DEFAULT = Path(".loopledger", "runs.db")


def store_to_write(where: str | None) -> Store:
    """Opens the store, and makes the default one if it is missing."""
    if where is None and not DEFAULT.exists():
        try:
            DEFAULT.parent.mkdir(mode=0o700, exist_ok=True)
            (DEFAULT.parent / ".gitignore").write_text("*\n")
        except OSError as error:
            raise StoreError(
                f"runs can't be kept in {DEFAULT}: {error.strerror}; use --store WHERE or --no-store"
            ) from error
    return Store(where or DEFAULT)


def store_to_read(where: str | None) -> Store:
    """Opens the store, which must exist: looking at runs never creates one."""
    return Store(existing_store(where))


def existing_store(where: str | None) -> str | Path:
    if not store_exists(where):
        raise StoreError(
            f"there are no runs in {where or DEFAULT}; go to the folder where they were run, or use --store"
        )
    return where or DEFAULT


def stored_run(run: str | None, where: str | None) -> tuple[Store, StoredRun]:
    """Reads the run that the argument RUN names: by the start of its id, or else the last one."""
    store = store_to_read(where)
    exact = repository_of(store).find(run) if run else None  # only its whole id finds a backtest's run
    return store, exact or repository_of(store).load(store.find(run))


def store_exists(where: str | None) -> bool:
    return is_url(where) or Path(where or DEFAULT).expanduser().exists()


def is_store(file: Path, where: str | None) -> bool:
    return file.resolve() == Path(where or DEFAULT).expanduser().resolve()


def is_url(where: str | None) -> bool:
    return where is not None and "://" in where


def command(name: str, run_id: str, where: str | None) -> str:
    """Writes a command to suggest. A store's URL is left out, because it may hold a password."""
    store = "" if where is None else f" --store {'URL' if is_url(where) else shlex.quote(where)}"
    return f"loopledger {name} {shlex.quote(run_id)}{store}"
