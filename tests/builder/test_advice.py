"""A `Graph`'s author is advised in Python, and never in the syntax of the file."""

import pickle
import re
import typing
from dataclasses import dataclass

import pydantic
import pytest
from loopledger import Context, DefinitionError, Graph, ModelNode, Node, StoredEvent, Tool, Workflow

from .support import from_yaml

FILE_SYNTAX = r"under `|`\w+: |\{from|\{value|`- |`load`|`true`|`condition`"


def step(n=0):
    return {"n": n}


def say(graph, **options):
    return graph.generate("say", "openai", **{"model": "m", "user_prompt": "Hi", **options})


def inner():
    graph = Graph("inner")
    graph.response(item=graph.input.item)
    return graph


@pytest.mark.parametrize(
    ("write", "advice"),
    [
        (lambda g: None, "`graph.node(function)`"),
        (lambda g: g.node("missing"), "`executors=` to `build`"),
        (lambda g: g.node(lambda n: n, "id"), "`.takes(n=...)`"),
        (lambda g: g.node(step, config={"retry": 1}), "an option of the node"),
        (lambda g: g.node(step).takes(n=g.path("notes.txt")), "without `graph.path`"),
        (lambda g: g.response().options(retry=1), "`first`"),
        (lambda g: g.edge(node := g.node(step), node, is_default=True, on_error=True), "a `when`"),
        (lambda g: g.iterator("missing", items=[]), "`graph.subgraph(...)`"),
        (lambda g: g.iterator(inner(), items=[], max_concurrency=2), "`parallel=True`"),
        (lambda g: g.mcp("call", "missing", "tool"), "`graph.mcp_server(...)`"),
        (lambda g: g.generate("say", "missing", model="m", user_prompt="Hi"), "`graph.provider(...)`"),
        (lambda g: g.generate("say", "openai", model="m", template="missing"), "`graph.template(...)`"),
        (lambda g: g.generate("say", "openai", model="m", messages=[]).takes(n=1), "`user_prompt`"),
        (lambda g: say(g, tools=["missing"]), "itself in `tools`"),
        (lambda g: say(g, tools=[Tool(step, variables=["n"])]), "`variables={"),
        (lambda g: say(g, output_schema="Missing"), "to `build`"),
        (lambda g: say(g, stream="yes"), "`True` or `False`"),
        (lambda g: say(g, extra_body=[1]), "`{...}`"),
        (lambda g: say(g, fallbacks=[{"model": "m"}]), "add `provider`"),
        (lambda g: say(g, output_schema=[{"name": "a", "type": "string", "enum": "a"}]), "`[...]`"),
    ],
)
def test_a_fault_at_build_is_advised_in_python(write, advice):
    graph = Graph("graph")
    with pytest.raises(DefinitionError) as raised:
        write(graph)
        graph.build()

    assert advice in raised.value.suggestion
    assert not re.search(FILE_SYNTAX, raised.value.suggestion)


def reading_what_is_not_there(graph):
    graph.edge(one := graph.node(step), graph.node(step, "next").takes(n=one.out["missing"]))


def answering_what_is_not_there(graph):
    graph.edge(one := graph.node(step), graph.response(n=one.out["missing"]))


def never_answering(graph):
    graph.edge(one := graph.node(step), graph.response(), when=one.out["n"] > 0)


@pytest.mark.parametrize("is_child", [False, True])
@pytest.mark.parametrize(
    ("write", "in_python", "in_a_file"),
    [
        (reading_what_is_not_there, "`first(..., default=...)`", "{from: step.missing, default: ...}"),
        (answering_what_is_not_there, "`first(..., default=...)`", "{from: step.missing, default: ...}"),
        (never_answering, "`is_default=True`", "`is_default: true`"),
    ],
)
def test_a_run_advises_in_the_language_of_its_workflow(write, in_python, in_a_file, is_child):
    write(graph := Graph("graph"))
    if is_child:
        child, graph = graph, Graph("parent")
        graph.workflow(child)

    for workflow in (graph.build(), pickle.loads(pickle.dumps(graph.build()))):
        assert in_python in workflow.run(check=False).error
    assert in_a_file in from_yaml(graph).run(check=False).error


@dataclass
class Sampling:
    temperature: float = 0.7


def test_an_iterator_may_only_count_its_items():
    sample = Graph("sample", input=Sampling)
    sample.response(temperature=sample.input.temperature)
    graph = Graph("samples")
    graph.iterator(sample, items=[0, 1]).takes(temperature=1.0)

    assert graph.build().run().read("sample.results") == 2 * [{"temperature": 1.0}]


def test_generic_classes_can_be_evaluated_as_annotations():
    class Typed(Graph[Sampling]):
        pass

    assert Graph[Sampling] == Graph[Sampling, typing.Any] != Graph[Sampling, int]
    assert isinstance(Graph[Sampling]("name", input=Sampling), Graph) and isinstance(Typed(), Graph)
    for kind in (Workflow, Context, ModelNode, StoredEvent):
        assert typing.get_args(kind[Sampling]) == (Sampling,)
    assert typing.get_args(Node[..., Sampling]) == (..., Sampling)


@pytest.mark.parametrize("kind", ["After", "Before", "Plain", "Wrap"])
def test_a_validator_in_an_answers_annotation_is_refused_but_the_word_is_not(kind):
    @dataclass
    class Checked:
        notes: list[typing.Annotated[str, getattr(pydantic, f"{kind}Validator")(lambda text, *_: text)]]

    class Described(pydantic.BaseModel):
        note: str = pydantic.Field(description=f"Like {kind}Validator(f)")

    with pytest.raises(DefinitionError, match="validators and `__post_init__` of `Checked` would not run"):
        Graph().checkpoint("ask", answer=Checked)
    assert Graph().checkpoint("ask", answer=Described).id == "ask"
