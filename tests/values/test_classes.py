"""Objects, and the annotations that ask for them."""

import abc
import collections
import dataclasses
import datetime as dt
import enum
import io
import sys
import types
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypedDict

import numpy as np
import pytest
from engine.flows import flow, node, single, through_json
from loopledger import DefinitionError, RunFailed
from PIL import Image
from pydantic import BaseModel, Field, PlainSerializer, create_model, model_validator
from sklearn.linear_model import LinearRegression
from typing_extensions import TypeAliasType

from .flows import handing, received
from .samples import (
    CODECS,
    NOON,
    Aliased,
    Approve,
    Dog,
    Order,
    Pet,
    Point,
    Price,
    Reject,
    Rule,
    Sealed,
    Shouting,
    described,
)

ORDER = Order(price={"cents": 5}, pet=Dog(name="a"), placed=NOON.astimezone(dt.UTC), tags={"x"})


class Visit(TypedDict):
    when: dt.datetime
    count: int


class Animal(abc.ABC):
    @abc.abstractmethod
    def sound(self): ...


@dataclass
class Cat(Animal):
    name: str

    def sound(self):
        return "miaow"


@pytest.mark.parametrize(
    ("value", "annotation"),
    [
        (Reject("no"), Approve | Reject),
        ([Reject("no"), Approve("yes")], list[Approve | Reject]),
        (Dog(name="a"), Pet | None),
        (Cat("a"), Animal),
        ({"a": (Price(cents=1), NOON)}, dict[str, tuple[Price, dt.datetime]]),
        ({"when": NOON, "count": 1}, Visit),
        ([np.ones(2, np.uint8)], list[np.ndarray]),
    ],
)
def test_the_very_class_comes_back(value, annotation):
    assert described(received(value, annotation)) == described(value)


@pytest.mark.parametrize(
    ("value", "annotation", "expected"),
    [
        ({"cents": 5}, Price, Price(cents=5)),
        (Reject("no"), Approve, Approve("no")),
        ([{"cents": 1}, Price(cents=2)], list[Price], [Price(cents=1), Price(cents=2)]),
        ({"price": Price(cents=1)}, Aliased, Aliased(price={"cents": 1})),
        (("1", 2), tuple[int, float], (1, 2.0)),
        ([1, 1], set[int], {1}),
        ([1, 2], np.ndarray, np.array([1, 2])),
        (np.array([1.0, 2.0]), tuple[float, float], (1.0, 2.0)),
        (np.array([[1, 2]], np.uint8), list, [[1, 2]]),
        (np.array([1.5]), Sequence[float] | None, [1.5]),
        ({"a": np.array([1])}, dict[str, list[int]], {"a": [1]}),
    ],
)
def test_other_data_is_validated_into_the_annotation(value, annotation, expected):
    assert described(received(value, annotation)) == described(expected)


@pytest.mark.parametrize(("path", "annotation"), [("price", Price), ("pet", Pet), ("placed", dt.datetime)])
def test_a_field_of_a_model_keeps_its_class(path, annotation):
    assert described(received(ORDER, annotation, f"give.value.{path}")) == described(getattr(ORDER, path))


def test_without_an_annotation_a_model_is_what_it_dumps():
    for model in (ORDER, Aliased(price={"cents": 1}), Shouting(word="hi", more=1)):
        dump = model.model_dump(mode="json")
        assert received(model) == dump | ({"pet": vars(ORDER.pet), "photo": b""} if model is ORDER else {})


def test_no_validator_runs_again():
    calls = []

    class Counted(BaseModel):
        n: int = 0

        @model_validator(mode="after")
        def count(self):
            calls.append(self)
            return self

    assert received([Counted(n=1), Counted()], list[Counted])[1].model_fields_set == set()
    assert len(calls) == 2


def test_an_excluded_field_is_never_kept_and_never_replaced():
    class Hidden(BaseModel):
        token: str = Field(default="", exclude=True)

    def take(value: Hidden): ...

    assert received(Hidden(), Hidden) == Hidden()
    result = handing(Hidden(token="hunter2"), take).run(check=False)
    assert "`token` of Hidden was not kept" in result.error
    assert "hunter2" not in result.checkpoint.to_json()


def test_an_attribute_that_the_constructor_does_not_bring_back_fails_the_reader():
    rule = Rule("a")
    rule.length = 7
    assert received(rule) == {"pattern": "a"}
    with pytest.raises(RunFailed, match=r"`value` can't be rebuilt: .*`length` came out different"):
        received(rule, Rule)


def resumed_with(value, annotation):
    got = []

    def take(value):
        got.append(value)

    take.__annotations__ = {"value": annotation}
    checkpoint = through_json(handing(value, lambda value: None, pauses=True).run().checkpoint)
    handing(None, take, pauses=True).resume(checkpoint, {})
    return got[0]


def test_a_class_that_has_gained_a_field_gets_its_default():
    def version(*fields):
        return dataclasses.make_dataclass(
            "Draft", [("text", str), *fields], namespace={"__module__": __name__}
        )

    later = version(("tags", list, dataclasses.field(default_factory=list)))
    assert resumed_with(version()("a"), later) == later("a", [])
    with pytest.raises(RunFailed, match="before Draft had the field `score`"):
        resumed_with(version()("a"), version(("score", int)))


def test_a_named_tuple_that_has_changed_keeps_each_field():
    old = collections.namedtuple("Row", "a gone b")(1, 2, 3)
    assert resumed_with(old, collections.namedtuple("Row", "b a new", defaults=[9])) == (3, 1, 9)
    with pytest.raises(RunFailed, match="before Row had the field `new`"):
        resumed_with(old, collections.namedtuple("Row", "a new"))


def test_an_enum_that_was_renumbered_keeps_its_member():
    old, new = enum.Flag("Right", "read write admin"), enum.Flag("Right", "admin write read")
    kept = [old.read, old.read | old.write, old(0)]
    assert resumed_with(kept, list[new]) == [new.read, new.read | new.write, new(0)]
    with pytest.raises(RunFailed, match="no longer has the member `read`"):
        resumed_with(old.read, enum.Flag("Right", "admin write"))


def test_nothing_is_imported_for_a_note(tmp_path, monkeypatch):
    (tmp_path / "kennel.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    puppy = types.new_class("Puppy", (Pet,), exec_body=lambda body: body.update(__module__="kennel"))
    checkpoint = handing(puppy(name="a"), lambda value: None, pauses=True).run().checkpoint
    puppy.__qualname__ = "Gone"
    monkeypatch.setattr("loopledger._values.names._seen", {})

    def take(value: Pet): ...

    with pytest.raises(RunFailed, match="`kennel:Puppy` is not loaded"):
        handing(None, take, pauses=True).resume(checkpoint, {})
    assert "kennel" not in sys.modules


def test_inputs_answers_and_snapshots_keep_their_classes():
    class Walker:
        at = Point(0.0)

        def __call__(self, step: Point):
            self.at = Point(self.at.x + step.x)
            return {"x": self.at.x}

        def snapshot(self):
            return self.at

        def restore(self, at: Point):
            self.at = at

    nodes = [
        node("a", "walk", step="input.step"),
        node("ask", "checkpoint"),
        node("b", "walk", step="ask.step"),
    ]
    workflow = flow(
        nodes,
        ["a -> ask", "ask -> b"],
        {"walk": Walker},
        file={"input": {"fields": [{"name": "step", "type": "object"}, {"name": "n", "default": 1}]}},
    )
    checkpoint = through_json(workflow.run({"step": Point(1.0)}).checkpoint)
    assert workflow.resume(checkpoint, {"step": Point(2.0)}).read("b.x") == 3


def test_message_objects():
    messages = pytest.importorskip("langchain_core.messages", reason="it needs wheels that assume the GIL")
    call = {"name": "add", "args": {"a": 1}, "id": "1"}
    chat = [
        messages.HumanMessage("hi"),
        messages.AIMessage("", tool_calls=[call]),
        messages.ToolMessage("2", tool_call_id="1"),
    ]
    assert described(resumed_with(chat, list[messages.BaseMessage])) == described(chat)
    assert received(chat) == [message.model_dump(mode="json") for message in chat]


def test_codecs_for_a_fitted_model_and_an_image(store):
    def png(image):
        image.save(out := io.BytesIO(), "PNG")
        return out.getvalue()

    def fitted(attributes):
        vars(model := LinearRegression()).update(attributes)
        return model

    def take(value):
        model, image = value
        return {"y": float(model.predict([[4]])[0]), "pixel": image.getpixel((0, 0))}

    codecs = {LinearRegression: (vars, fitted), Image.Image: (png, lambda data: Image.open(io.BytesIO(data)))}
    value = [LinearRegression().fit([[1], [2]], [2, 4]), Image.new("RGB", (2, 2), "red")]
    workflow = handing(value, take, pauses=True, codecs=codecs)
    result = workflow.resume(workflow.run(store=store).run_id, {}, store=store)
    assert result.read("take") == {"y": pytest.approx(8), "pixel": [255, 0, 0]}
    assert store.result(result.run_id).read("give.value[1]").size == (2, 2)


@pytest.mark.parametrize("codecs", [[], {dict: (str, str)}, {"Sealed": (str, str)}, {Sealed: str}])
def test_bad_codecs_are_refused_at_load(codecs):
    with pytest.raises(DefinitionError, match="codec"):
        single(dict, codecs=codecs)


@pytest.mark.parametrize(
    ("pair", "message"),
    [
        ((lambda sealed: 1 / 0, Sealed), "could not be encoded.*ZeroDivision"),
        ((Sealed, Sealed), "nests more than"),
        ((CODECS[Sealed][0], lambda form: 1 / 0), "could not decode.*ZeroDivision"),
    ],
)
def test_a_codec_that_fails_says_so(pair, message):
    with pytest.raises(RunFailed, match=message):
        received(Sealed(1), Any, codecs={Sealed: pair})


def test_a_serializer_is_found_within_an_annotation_and_behind_an_alias():
    shout = Annotated[str, PlainSerializer(lambda word: word.upper())]
    alias = TypeAliasType("alias", shout)
    for annotation in (list[shout] | None, list[alias]):
        model = create_model("Words", words=(annotation, ...))(words=["a"])
        assert received(model) == {"words": ["A"]}
