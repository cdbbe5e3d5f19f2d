"""pandas' less usual types, and what else a frame carries."""

import numpy as np
import pandas as pd
import pytest

from .flows import handing, received

COLUMNS = {
    "python text": pd.array(["\ud800", None], "string[python]"),
    "python text with NaN": pd.array(["a", None], pd.StringDtype("python", np.nan)),
    "sparse": pd.arrays.SparseArray([1.5, 2], fill_value=1.5),
    "holidays": pd.bdate_range("2020", periods=2, freq="C", holidays=["2020-01-02"]),
    "offset": pd.date_range("2020", periods=2, freq=pd.DateOffset(months=1)),
    "weeks": pd.date_range("2020", periods=2, freq="2W-TUE"),
    "spans": pd.timedelta_range("1D", periods=2, freq="90min"),
    "periods": pd.period_range("2020", periods=2, freq="Q"),
    "bins": pd.cut([1, 2], 2),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_a_type_comes_back_as_column_and_as_index(name):
    frame = pd.DataFrame({"c": COLUMNS[name]}).set_axis(COLUMNS[name])
    pd.testing.assert_frame_equal(received(frame), frame, check_index_type=True)


def test_a_time_zone_of_dateutil():
    times = pd.Series(pd.date_range("2020", periods=2, tz="dateutil/Europe/Paris"))
    assert [*map(str, received(times) + pd.Timedelta(days=180))] == [
        *map(str, times + pd.Timedelta(days=180))
    ]


def test_text_with_a_missing_value_in_an_array():
    assert received(np.array(["a", None], np.dtypes.StringDType(na_object=None))).tolist() == ["a", None]


def test_what_a_step_sets_in_place_is_kept():
    def take(value):
        value["dated"].index.freq = "D"
        value["flagged"].flags.allows_duplicate_labels = False
        value["noted"].attrs["weights"][0] = 5
        return value

    frame = pd.DataFrame({"x": [1, 2]}, index=pd.to_datetime(["2020-01-01", "2020-01-02"]))
    frame.attrs["weights"] = np.zeros(2)
    result = handing(dict.fromkeys(["dated", "flagged", "noted"], frame), take).run()
    assert (result.read("give.value.dated").index.freq, result.read("take.dated").index.freq) == (None, "D")
    assert not result.read("take.flagged").flags.allows_duplicate_labels
    assert result.read("take.noted").attrs["weights"].tolist() == [5, 0]


def sparse(items, subtype):
    return pd.arrays.SparseArray(items, dtype=pd.SparseDtype(subtype, np.nan))


@pytest.mark.parametrize(
    "column",
    [
        sparse([1, np.nan], "int64"),
        sparse([False, np.nan], bool),
        pd.arrays.FloatingArray(np.array([np.nan, 1.0]), np.array([False, True])),
        pd.array([2**62 + 1, None], "Int64"),
    ],
    ids=lambda column: str(column.dtype),
)
def test_missing_values_come_back_as_they_were(column):
    back = received(pd.Series(column))
    assert (back.dtype, repr(list(back))) == (column.dtype, repr(list(column)))


def test_a_column_that_would_come_back_changed_is_refused(monkeypatch):
    monkeypatch.setattr(pd.arrays.PeriodArray, "equals", lambda *_: False)
    result = handing(pd.Series(COLUMNS["periods"]), lambda value: None).run(check=False)
    assert "has a column of type period[Q-DEC], which can't be read back" in result.error


@pytest.mark.parametrize("code", ["f8", ">f8", ">c8", "M8[s]", "U2", "O"])
def test_a_dtypes_metadata_comes_back(code):
    array = np.ones(2, code).view(np.dtype(code, metadata={"unit": "km"}))
    back = received(array)
    assert (back.dtype.metadata, back.tolist()) == ({"unit": "km"}, array.tolist())


@pytest.mark.parametrize("code", ["f8", "O"])
def test_a_columns_metadata_comes_back(code):
    column = pd.Series(np.ones(2, code).view(np.dtype(code, metadata={"unit": "km"})))
    assert received(column).dtype.metadata == {"unit": "km"}


@pytest.mark.parametrize("kind", [str, np.int32, np.dtype("i4")])
def test_the_metadata_that_h5py_gives_an_array_comes_back(kind):
    array = np.array(["a"], np.dtype("O", metadata={"vlen": kind}))
    assert repr(received(array).dtype.metadata["vlen"]) == repr(kind)
    assert repr(received(pd.Series(array, dtype=array.dtype)).dtype.metadata["vlen"]) == repr(kind)


@pytest.mark.parametrize("is_aligned", [False, True])
@pytest.mark.parametrize("last", ["f8", "O"])
def test_a_struct_keeps_its_alignment_and_its_fields_metadata_at_every_depth(is_aligned, last):
    inner = np.dtype([("a", np.dtype("i1", metadata={"unit": "km"})), ("b", last)], align=True)
    array = np.ones(2, np.dtype([("x", "i1"), ("y", inner, (2,))], align=is_aligned))
    back = received(array)
    assert (back.dtype, back.dtype.isalignedstruct) == (array.dtype, is_aligned)
    assert (back["y"].dtype.isalignedstruct, back["y"]["a"].dtype.metadata) == (True, {"unit": "km"})
    assert (back == array).all()


def test_an_aligned_struct_keeps_its_titles():
    dtype = np.dtype([(("Length", "a"), "i1"), ("b", "f8")], align=True)
    assert repr(received(np.ones(2, dtype)).dtype) == repr(dtype)


def test_a_hard_mask_stays_hard():
    assert received(np.ma.array([1, 2], mask=[0, 1], hard_mask=True)).hardmask


class Marked(np.ma.MaskedArray):
    pass


def test_an_array_that_would_come_back_changed_is_refused():
    assert "`value` in its outputs" in handing(Marked([1]), lambda value: None).run(check=False).error


WRITABLE = {
    "text": pd.array(["a", "b"], "string[pyarrow]"),
    "python text": pd.array(["a", "b"], "string[python]"),
    "arrow": pd.array([1, 2], "int64[pyarrow]"),
    "masked": pd.array([1, 2], "Int64"),
    "categories": pd.Categorical(["a", "b"]),
    "signed zeros": np.array([0.0, -0.0]),
    "equal objects": np.array([1, True], object),
}


@pytest.mark.parametrize("name", WRITABLE)
def test_a_write_beneath_pandas_is_recorded_or_fails_the_run(name):
    def take(value):
        cells = value["c"].array
        cells[0] = cells[1]
        return {"frame": value, "seen": repr(list(value["c"]))}

    frame = pd.DataFrame({"c": WRITABLE[name]})
    result = handing(frame, take).run(check=False)
    if name in ("text", "arrow"):
        assert (
            repr(list(result.read("take.frame")["c"])) == result.read("take.seen") != repr(list(frame["c"]))
        )
    else:
        assert "changed in place" in result.error
    pd.testing.assert_frame_equal(result.read("give.value"), frame)
