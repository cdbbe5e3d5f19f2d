"""A workflow that records data frames, arrays and objects. It runs under 0.2.0 and every later release."""

import enum
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from uuid import UUID

import loopledger
import numpy as np
import pandas as pd
import pyarrow as pa
import pydantic

TEXT = """\
name: values
nodes:
  - {id: make, type: make}
  - {id: grow, type: grow, config: {variables: {lines: make.lines}}}
  - {id: ask, type: checkpoint}
  - {id: use, type: use, config: {variables: {made: "make[-1]", objects: make.objects, lines: grow.lines}}}
edges:
  - {from: make, to: grow}
  - {from: grow, to: ask}
  - {from: ask, to: use}
"""


class Colour(enum.Enum):
    RED = 1


class Customer(pydantic.BaseModel):
    name: str
    since: date


@dataclass
class Objects:
    customer: Customer
    colour: Colour
    when: datetime
    wait: timedelta
    price: Decimal
    id: UUID
    pair: tuple
    counts: Counter


def make():
    days = pd.date_range("2024-03-30", periods=3, tz="Europe/Berlin", name="day")
    columns = {
        "int": [1, 2, 3],
        "float": [0.5, np.nan, -np.inf],
        "bool": [True, False, True],
        "text": ["grüße", None, ""],
        "nullable": pd.array([1, None, 3], dtype="Int64"),
        "category": pd.Categorical(["b", "a", "b"], categories=["b", "a"], ordered=True),
        "time": days,
        "span": pd.to_timedelta([1, None, 3], unit="s"),
        "mixed": pd.array([1, "two", [3]], dtype=object),
    }
    levels = pd.MultiIndex.from_tuples([("a", 1), ("a", 2)], names=["letter", "number"])
    return {
        "frame": pd.DataFrame(columns),
        "dated": pd.DataFrame({"x": [1.0, 2.0, 3.0]}, index=days),
        "levels": pd.DataFrame([[1, 2], [3, 4]], index=levels, columns=levels),
        "empty": pd.DataFrame({"x": pd.Series([], dtype="float32")}),
        "series": pd.Series([1, 2], index=["a", "b"], name="counts"),
        "table": pa.table({"n": [1, None], "tags": [["a"], []]}),
        "matrix": np.arange(6, dtype="float32").reshape(2, 3),
        "large": np.zeros(5000, dtype="uint8"),
        "flags": np.array([True, False]),
        "words": np.array(["a", "grüße"]),
        "days": np.array(["2024-02-29", "NaT"], dtype="datetime64[D]"),
        "set": {1, "a"},
        "keys": {1: "one", (2, 3): "pair"},
        "bytes": b"\x00\xff",
        "infinity": float("inf"),
        "fraction": Fraction(1, 3),
        "lines": [f"line {n}" for n in range(1000)],
        "objects": Objects(
            Customer(name="Ann", since=date(2020, 1, 2)),
            Colour.RED,
            datetime(2024, 1, 2, 3, 4, 5, tzinfo=UTC),
            timedelta(seconds=90),
            Decimal("1.10"),
            UUID(int=7),
            (1, "a"),
            Counter("aab"),
        ),
    }


def grow(lines):
    return {"lines": [*lines, "one more"]}


def use(made, objects: Objects, lines):
    """Fails unless it is given what `make` and `grow` returned."""
    wanted = make()
    assert objects == wanted.pop("objects")
    assert lines == [*wanted["lines"], "one more"]
    for name, expected in wanted.items():
        found = made[name]
        if isinstance(expected, pd.DataFrame):
            pd.testing.assert_frame_equal(found, expected, check_exact=True)
        elif isinstance(expected, pd.Series):
            pd.testing.assert_series_equal(found, expected, check_exact=True)
        elif isinstance(expected, np.ndarray):
            np.testing.assert_array_equal(found, expected, strict=True)
        else:
            assert isinstance(found, type(expected)) and found == expected, name
    return {"checked": len(wanted)}


def load():
    codecs = {Fraction: (Fraction.as_integer_ratio, lambda pair: Fraction(*pair))}
    return loopledger.loads(TEXT, executors=[make, grow, use], codecs=codecs)
