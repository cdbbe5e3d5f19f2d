"""The commands that ask questions of many stored runs: stats and export."""

from __future__ import annotations

import csv
import json
import re
import tempfile
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import click

from .._values import readable_json
from . import options
from .output import integers_of_any_size, printable, say, take_stdout, write_json, writing
from .tables import print_nodes

# What a spreadsheet takes for the start of a formula, in full width too. It may skip white space before that.
_FORMULA = re.compile(r"[\t\r\n]|[\s\x00-\x1f\ufeff]*[-=+@\uff0d\uff1d\uff0b\uff20]")

_limit = click.option("-n", "--limit", type=options.COUNT, metavar="N", help="Only the newest N runs.")


@click.command()
@options.run_filters
@_limit
@options.store
@options.json_list
def stats(where: str | None, as_json: bool, **filters: Any) -> None:
    """Print each node's calls, retries, failures, times and cost, over all the runs that match."""
    out, nodes = take_stdout(), options.store_to_read(where).select(**filters).summary()
    if as_json:
        write_json(out, nodes)
    elif nodes:
        print_nodes(out, nodes)
    else:
        say("No runs, or none in which a node has run.")


@click.command()
@options.once("--node", metavar="ID", help="A row for each record of this node, not for each run.")
@options.run_filters
@_limit
@options.once(
    "--format",
    "form",
    type=click.Choice(["jsonl", "csv"], case_sensitive=False),
    help="Default: csv if the output's name ends in .csv, else jsonl.",
)
@options.output("The file to write. Default: standard output.")
@options.store
@integers_of_any_size()
def export(
    node: str | None, form: str | None, output: Path | None, where: str | None, **filters: Any
) -> None:
    """Write a row for each run that matches, newest first, as JSON lines or CSV."""
    out, rows = take_stdout(), options.store_to_read(where).select(**filters).rows(node)
    if output and options.is_store(output, where):
        raise click.UsageError("--output names the store itself; give another file")
    is_csv = form == "csv" if form else bool(output and output.suffix.lower() == ".csv")
    # The rows go to a spool first: a header needs all their columns, and an error must leave no half file.
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="backslashreplace", newline="\n") as spool:
        columns: dict[str, None] = {}
        for row in rows:
            columns.update(dict.fromkeys(row if is_csv else ()))
            spool.write(readable_json(row) + "\n")
        spool.seek(0)
        write = partial(_write_csv, [*columns]) if is_csv else _write_lines
        if output is None:
            return write(spool, out)
        with (
            writing(output),
            output.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
        ):
            write(spool, file)


def _write_lines(lines: Iterable[str], file: TextIO) -> None:
    file.writelines(map(printable, lines) if file.isatty() else lines)


def _write_csv(columns: list[str], lines: Iterable[str], file: TextIO) -> None:
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    is_terminal = file.isatty()

    def cell(value: Any) -> Any:
        if isinstance(value, bool | list | dict):
            value = json.dumps(value, ensure_ascii=False)
        if not isinstance(value, str):
            return value
        text = f"'{value}" if _FORMULA.match(value) else value
        return printable(text) if is_terminal else text

    if columns:
        writer.writerow(map(cell, columns))
    writer.writerows([cell(row.get(name)) for name in columns] for row in map(json.loads, lines))
