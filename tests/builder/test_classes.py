"""What the class of an input or an answer demands is obeyed, or the graph is refused."""

import datetime
import enum
from dataclasses import dataclass, field, make_dataclass
from typing import Annotated, Literal, NotRequired, Required, TypedDict

import loopledger
import numpy
import pydantic
import pytest
from loopledger import DefinitionError, Graph, InputError
from typing_extensions import TypeAliasType

from .support import from_yaml


class Mode(enum.Enum):
    FAST = "fast"


@dataclass
class Line:
    price: int


def classes_with(hint):
    return [
        make_dataclass("Given", [("x", hint)]),
        pydantic.create_model("Given", x=(hint, ...)),
        TypedDict("Given", {"x": hint}),
    ]


RULES = pytest.mark.parametrize(
    ("hint", "good", "bad"),
    [
        (Literal["approve", "reject"], "reject", "aprove"),
        (Mode | None, "fast", "slow"),
        (Annotated[int, pydantic.Field(ge=0)], 0, -1),
        (list[Line], [{"price": 1}], [{"prize": 1}]),
        (dict[str, int], {"a": 1}, {"a": "b"}),
        (int | str, "a", []),
        (TypeAliasType("Choice", Literal["a", "b"]), "a", "c"),
    ],
)


def echo(kind, name=None):
    graph = Graph(name, input=kind)
    graph.response(all=graph.input)
    return graph


@RULES
def test_an_input_is_held_to_its_class(hint, good, bad):
    for kind in classes_with(hint):
        for workflow in (echo(kind).build(), from_yaml(echo(kind))):
            assert workflow.run({"x": good, "more": 1}).output == {"all": {"x": good, "more": 1}}
            with pytest.raises(InputError, match="the input's field `x"):
                workflow.run({"x": bad})


@RULES
def test_so_is_an_answer_with_or_without_the_workflow(hint, good, bad, tmp_path):
    with loopledger.Store(tmp_path / "runs.db") as store:
        for number, kind in enumerate(classes_with(hint)):
            graph = Graph()
            ask = graph.checkpoint("ask", answer=kind)
            graph.edge(ask, graph.response(x=ask.out["x"]))
            workflow, run_id = from_yaml(graph), str(number)
            paused = workflow.run()
            [pause] = workflow.run(store=store, run_id=run_id).pending
            with pytest.raises(InputError, match="the answer is refused: x"):
                workflow.resume(paused.checkpoint, {"x": bad})
            with pytest.raises(InputError, match="the answer is refused: x"):
                store.answer(run_id, {"x": bad}, pause=pause.id)
            store.answer(run_id, {"x": good}, pause=pause.id)
            assert workflow.resume(paused.checkpoint, {"x": good}).output == {"x": good}


class User(pydantic.BaseModel, serialize_by_alias=True):
    name: str = pydantic.Field("nobody", alias="userName")
    limit: int | None = 5
    age: int = 0

    @pydantic.field_validator("name")
    def _lower(cls, name):
        return name.lower()


@dataclass
class Doubling:
    n: int
    twice: int = field(init=False)

    def __post_init__(self):
        self.twice = 2 * self.n


@pytest.mark.parametrize(
    ("kind", "given", "expected"),
    [
        (User, {"userName": "Ann", "age": None}, {"name": "ann", "limit": 5, "age": 0}),
        (User, User(userName="Ann", limit=None), {"name": "ann", "limit": None, "age": 0}),
        (Doubling, {"n": 2}, {"n": 2, "twice": 4}),
        (make_dataclass("Cap", [("most", int | None, 5)]), {"most": None}, {"most": None}),
        (
            make_dataclass("Post", [("tags", list | None, field(default_factory=list))]),
            {"tags": None},
            {"tags": None},
        ),
    ],
)
def test_validators_aliases_and_an_explicit_none_count(kind, given, expected):
    assert echo(kind).build().run(given).output == {"all": expected}


def test_a_childs_input_and_a_resumes_changes_are_validated():
    graph = Graph(input=User)
    ask, child = graph.checkpoint("ask"), graph.workflow(echo(Doubling, "child")).takes(n=graph.input.age)
    graph.chain(ask, child, graph.response(user=graph.input, twice=child.out["all"].twice))
    workflow = graph.build()
    paused = workflow.run({"limit": None, "age": 2}).checkpoint
    assert workflow.resume(paused, {}).output["user"]["limit"] is None
    assert workflow.resume(paused, {}, input={"name": "Bo"}).output == {
        "user": {"name": "bo", "limit": None, "age": 2},
        "twice": 4,
    }
    with pytest.raises(InputError, match="`age` is refused"):
        workflow.resume(paused, {}, input={"age": "old"})


def test_code_that_would_not_run_is_refused():
    with pytest.raises(DefinitionError, match="of `User` would not run: an answer"):
        Graph().checkpoint("ask", answer=User)
    graph = Graph()
    graph.iterator(echo(Doubling, "each"), items=[1], item_var="n")
    with pytest.raises(DefinitionError, match="of `Doubling` would not run: a subgraph"):
        graph.build()


def test_values_beyond_json_pass_a_class_with_rules():
    kind = make_dataclass("Sample", [("mode", Mode), ("data", numpy.ndarray), ("span", datetime.timedelta)])
    given = {"mode": Mode.FAST, "data": numpy.arange(2), "span": datetime.timedelta(seconds=3)}
    graph = Graph(input=kind)
    ask = graph.checkpoint("ask", answer=kind)
    graph.edge(ask, graph.response(data=graph.input.data, span=ask.out.span))
    workflow = graph.build()
    output = workflow.resume(workflow.run(given).checkpoint, given).output
    assert (output["data"].tolist(), output["span"]) == ([0, 1], 3)


def test_a_typed_dict_may_hold_another_and_mark_its_keys_in_text():
    class State(TypedDict, total=False):
        mode: "Required[Literal['a']]"
        inner: Required[TypedDict("Inner", {"n": int})]
        tags: NotRequired[list[str]]

    workflow = echo(State).build()
    assert workflow.run({"mode": "a", "inner": {"n": 1}}).output["all"]["tags"] is None
    for given, lacking in (({"mode": "a"}, "inner"), ({"inner": {}}, "mode")):
        with pytest.raises(InputError, match=f"`{lacking}`"):
            workflow.run(given)


def test_a_class_that_pydantic_cannot_take_is_refused_at_build():
    kind = make_dataclass("Vague", [("mode", Mode), ("other", "Unknown")])
    with pytest.raises(DefinitionError, match="pydantic can't validate `Vague`"):
        echo(kind).build()


def test_any_exception_of_the_class_refuses_the_input():
    kind = make_dataclass("Picky", [("n", int)], namespace={"__post_init__": lambda self: 1 / self.n})
    with pytest.raises(InputError, match="ZeroDivisionError"):
        echo(kind).build().run({"n": 0})


def test_a_stored_schema_keeps_a_field_that_is_named_like_a_secret(tmp_path):
    graph = Graph()
    graph.checkpoint("ask", answer=make_dataclass("Pick", [("token", Literal["a", "b"])]))
    with loopledger.Store(tmp_path / "runs.db") as store:
        graph.build().run(store=store, run_id="r")
        assert store.definition("r") == graph.to_yaml()


def test_a_plain_class_needs_no_schema():
    assert echo(Line).schemas == {}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{input: {schema: Lime}, nodes: [{id: a, type: start}]}", "there is no schema `Lime`"),
        ("{input: {schema: int}, nodes: [{id: a, type: start}]}", "is no class with fields"),
        ("nodes: [{id: a, type: checkpoint, config: {answer_schema: {type: 5}}}]", "no valid JSON Schema"),
    ],
)
def test_a_faulty_schema_in_a_file(text, message):
    with pytest.raises(DefinitionError, match=message):
        loopledger.loads(text, schemas={"Line": Line, "int": int})


class Payment(pydantic.BaseModel):
    cents: int = pydantic.Field(validation_alias="euros")
    note: str = ""

    @pydantic.field_validator("cents")
    @classmethod
    def scale(cls, value):
        return value * 100


def paying(*, asks=False):
    graph = Graph("pay", input=Payment)
    done = graph.response(cents=graph.input.cents)
    if asks:
        graph.edge(graph.checkpoint("ask"), done)
    return graph.build()


def test_an_input_is_validated_once_in_a_batch_and_a_replay(tmp_path):
    for _ in range(2):
        [result] = paying().map([{"euros": 5, "more": 1}], store=tmp_path / "runs.db")
        assert result.output == {"cents": 500}
    assert loopledger.testing.replay(paying(), result).output == {"cents": 500}


def test_a_resume_validates_only_what_it_changes():
    workflow = paying(asks=True)
    paused = workflow.run({"euros": 5})
    assert workflow.resume(paused, {}, input={"note": "x"}).output == {"cents": 500}
    assert workflow.resume(paused, {}, input={"euros": 7}).output == {"cents": 700}
