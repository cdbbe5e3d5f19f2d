import copy
import dataclasses
import datetime
import enum
import gc
import heapq
import json
import pickle
from collections import OrderedDict, defaultdict, namedtuple
from decimal import Decimal
from pathlib import PurePosixPath
from uuid import UUID

import numpy
import pydantic
import pytest
import yaml
from loopledger import InputError, Ledger, RunFailed

from .flows import flow, node, single


class Colour(enum.Enum):
    RED = "red"


class Key(enum.StrEnum):
    NAME = "name"


@dataclasses.dataclass
class Point:
    x: int
    seen: datetime.date


class Order(pydantic.BaseModel, strict=True):
    order_id: UUID = pydantic.Field(alias="orderId")
    points: list[float]


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


DAY = datetime.date(2027, 1, 2)
FORMS = [
    ((1, (2,)), [1, [2]]),
    (namedtuple("Pair", "a b")(1, 2), [1, 2]),
    (Point(1, DAY), {"x": 1, "seen": "2027-01-02"}),
    (Order(orderId=UUID(int=1), points=[0.5]), {"order_id": str(UUID(int=1)), "points": [0.5]}),
    (Colour.RED, "red"),
    ([Key.NAME], ["name"]),
    (datetime.datetime(2027, 1, 2, 3, 4, tzinfo=datetime.UTC), "2027-01-02T03:04:00+00:00"),
    (datetime.timedelta(minutes=1), 60.0),
    (PurePosixPath("a/b"), "a/b"),
    (Decimal("1.10"), "1.10"),
    (Decimal("NaN"), float("nan")),
    (numpy.float32(0.5), 0.5),
    (numpy.float64(0.25), 0.25),
    (numpy.bool_(True), True),
    (numpy.datetime64("2027-01-02T03:04:05.000000001"), "2027-01-02T03:04:05.000000001"),
    (OrderedDict(a=defaultdict(list, b=[])), {"a": {"b": []}}),
]


def handing(value, receiver, path="first.value"):
    nodes = ["first", node("second", value=path)]
    return flow(nodes, ["first -> second"], {"first": lambda: {"value": value}, "second": receiver})


@pytest.mark.parametrize(("value", "form"), FORMS)
def test_values_take_their_json_form(value, form):
    assert repr(single(lambda: {"v": value}).run().output["step"]["v"]) == repr(form)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Point, Point(1, DAY)),
        (list[Point] | None, [Point(1, DAY)]),
        ("dict[str, Colour]", {"a": Colour.RED}),
        (Order, Order(orderId=UUID(int=1), points=[0.5])),
        (tuple[int, str], (1, "a")),
        (Decimal, Decimal("1.10")),
        (datetime.timedelta, datetime.timedelta(seconds=1.5)),
        (numpy.ndarray, numpy.arange(3)),
    ],
)
def test_an_annotated_parameter_gets_its_class_back(annotation, value):
    got = []

    def receiver(value):
        got.append(value)

    receiver.__annotations__["value"] = annotation
    handing(value, receiver).run()
    assert repr(got) == repr([value])


def test_a_value_that_does_not_fit_its_annotation_fails_the_node():
    def receiver(value: Point):
        return {}

    with pytest.raises(RunFailed, match="the variable `value` doesn't fit"):
        handing({"x": "many"}, receiver).run()


@pytest.mark.parametrize(
    ("returned", "outputs"),
    [(None, {}), (5, {"result": 5}), ([1], {"result": [1]}), (Point(1, DAY), {"x": 1, "seen": "2027-01-02"})],
)
def test_what_an_executor_may_return(returned, outputs):
    assert single(lambda: returned).run().output["step"] == outputs


def nested(depth):
    value = 0
    for _ in range(depth):
        value = [value]
    return value


def circular():
    value = []
    value += [value, value]
    return value


def wide_circular():
    value = [0] * 2_000_000
    value.append(value)
    return value


def changing(container, change):
    @dataclasses.dataclass
    class Meddler:
        field: int = 0

        def __getattribute__(self, name):
            if name == "field":
                change(container)
            return super().__getattribute__(name)

    container[1] = Meddler()
    return container


def move_first_to_the_end(mapping):
    del mapping[2]
    mapping[0] = mapping.pop(0)
    mapping[3] = 3


def doubling():
    value = [0]
    for _ in range(100):
        value = [value, value]
    return value


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: [memoryview(b"x")], r"`v\[0\]` in its outputs is of type memoryview.*bytes\(value\)"),
        (lambda: {"k": iter([])}, r"`v.k` .*list\(value\)"),
        (lambda: {object(): 2}, r"`v\[a key\]` .* object"),
        (lambda: numpy.clongdouble(1), "of type clongdouble"),
        (lambda: numpy.broadcast_to(0.0, (10**6, 10**6)), "larger than 1 GB"),
        (lambda: range(10**12), "range too long"),
        (lambda: [pydantic.SecretStr("hunter2")], r"`v\[0\]` .* secret.*`deps`.*codecs"),
        (lambda: Login(password="hunter2"), r"`v.password` .* secret"),
        (object, "dataclass.*codecs.*`deps`"),
        (circular, "contains itself"),
        (wide_circular, "contains itself"),
        (lambda: changing([0, 1, 2], list.clear), "`v` in its outputs was changed while it was being read"),
        (lambda: changing({0: 0, 1: 1, 2: 2}, dict.clear), "`v` .* was changed while"),
        (lambda: changing({0: 0, 1: 1, 2: 2}, move_first_to_the_end), "`v` .* was changed while"),
        (lambda: changing({0: 0, 1: 1}, lambda mapping: mapping.update(new=2)), "`v` .* was changed while"),
        (lambda: nested(201), "more than 200 deep"),
        (lambda: nested(20_000), "more than 200 deep"),
        (doubling, "larger than 1 GB"),
    ],
)
def test_what_cannot_be_kept_fails_the_node_at_once(make, message):
    calls = []
    workflow = single(lambda: calls.append(1) or {"v": make()}, handling={"retry": 3, "retry_delay_ms": 0})
    with pytest.raises(RunFailed, match=message):
        workflow.run()
    assert calls == [1]
    with pytest.raises(InputError, match="`v"):
        workflow.run({"v": make()})


def test_the_deepest_value_passes_through_everything():
    result = single(lambda: {"v": nested(200)}).run()
    assert pickle.loads(pickle.dumps(result)).read("step.v") == nested(200)
    assert json.loads(result.to_json())["output"]["step"]["v"] == nested(200)


def test_nesting_counts_across_rounds():
    ledger = Ledger()
    ledger.write("n", {"v": nested(200)})
    with pytest.raises(InputError, match="more than 200"):
        ledger.write("n", {"v": [ledger.read("n.v")]})


def test_changing_what_was_returned_does_not_change_the_ledger():
    kept = {"items": [{"a": 1}]}
    result = single(lambda: kept).run()
    kept["items"][0].clear()
    kept.clear()
    result.output["step"]["items"].append("mine")
    assert result.read("step.items") == [{"a": 1}]


@pytest.mark.parametrize(
    "change",
    [
        lambda value: value.update(a=1),
        lambda value: value.__setitem__("a", 1),
        lambda value: value.pop("items"),
        lambda value: value["items"].append(1),
        lambda value: value["items"].sort(),
        lambda value: value["items"].__iadd__([1]),
        lambda value: heapq.heappush(value["items"], 0),
        lambda value: heapq.heappop(value["items"]),
        lambda value: heapq.heapify(value["items"]),
        lambda value: eval("1", value),
    ],
)
def test_changing_what_was_received_fails_the_node_and_not_the_ledger(change):
    result = handing({"items": [3, 1, 2]}, lambda value: change(value)).run(check=False)
    assert result.status == "Error"
    assert "copy" in result.error
    assert result.read("first.value") == {"items": [3, 1, 2]}


def test_a_history_is_safe_from_heapq():
    result = handing(5, lambda value: heapq.heappush(value, 0), "first[*].value").run(check=False)
    assert "heapq" in result.error
    assert result.read("first[*].value") == [5]


def test_read_only_values_work_with_other_libraries():
    plain = {"items": [1, 2], "more": {"a": None}}
    ledger = Ledger({"value": plain})
    value = ledger.read("input.value")
    for clone in (copy.deepcopy(value), pickle.loads(pickle.dumps(value))):
        assert (clone, type(clone), type(clone["items"])) == (plain, dict, list)
    assert {type(each) for each in (copy.copy(value), value.copy(), value | {}, type(value)(value))} == {dict}
    assert json.dumps(value) == json.dumps(plain)
    assert (yaml.safe_dump(value), yaml.dump(value)) == (yaml.safe_dump(plain), yaml.dump(plain))
    assert pydantic.TypeAdapter(list[int]).validate_python(value["items"], strict=True) == [1, 2]
    assert numpy.array(value["items"]).sum() == 3


def test_finalisers_may_use_the_ledger_at_any_time():
    ledger, reads = Ledger(), []
    ledger.write("n", {"v": [0]})

    class Reader:
        def __del__(self):
            reads.append(ledger.read("n[*].v[0]")[0])

    thresholds = gc.get_threshold()
    gc.set_threshold(1)
    try:
        for n in range(300):
            garbage = Reader()
            garbage.itself = garbage
            del garbage
            ledger.write("n", {"v": [n]})
            ledger.read("n[-2:]")
    finally:
        gc.set_threshold(*thresholds)
    gc.collect()
    assert reads == [0] * 300


@pytest.mark.parametrize(
    ("annotation", "given", "got"),
    [
        (int, 2.0, 2),
        (int | None, -0.0, 0),
        (int | list[int], 2.0, 2),
        (int, 2.5, 2.5),
        (int, 1e300, 1e300),
        (int | float, 2.0, 2.0),
        (object, 2.0, 2.0),
        (list[int], [1, 2.0, 2.5], [1, 2, 2.5]),
        (dict[str, list[int | None]] | None, {"a": [2.0, None]}, {"a": [2, None]}),
        (int | list[float], [2.0], [2.0]),
        (list[int | float], [2.0], [2.0]),
        (list[int | dict], [{"a": 2.0}], [{"a": 2.0}]),
        (list[int] | float, 2.0, 2.0),
    ],
)
def test_a_whole_float_is_an_int_for_a_parameter_that_asks_for_one(annotation, given, got):
    def step(n, other):
        return {"got": repr([n, other])}

    step.__annotations__["n"] = annotation
    workflow = flow([node("step", n="input.n", other="input.n")], executors=[step])
    assert workflow.run({"n": given}).read("step.got") == repr([got, given])
