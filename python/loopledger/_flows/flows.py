"""`Flow`: a function that calls steps. It is a workflow, a step of another flow, or a part of a graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, ParamSpec, TypeVar, Unpack

from .._builder import refusal
from .._compile import Child, Load, LoadOptions, NodeSetup, SelfCompiling, adopt, scope_of
from .._definition import Source
from .._executors import NodeType, Roster, shape_of
from .._results import ROOT
from .._workflow import Workflow, compiled_of
from .calling import FlowParameters
from .catalog import catalog_of, opener_of
from .steps import Step
from .writing import workflow_of

P = ParamSpec("P")
R = TypeVar("R", covariant=True)

_parameters_of = lru_cache(FlowParameters)  # building their validators takes longer than a run


class Flow(Step[P, R], SelfCompiling):
    """A function whose calls to steps are recorded, so that it can be resumed. `fn` is the plain function."""

    def build(self, **options: Unpack[LoadOptions]) -> Workflow[Any]:
        """Checks the flow and the steps that it names, and makes a `Workflow` of it.

        It takes the options of `load`. `executors` replace its steps' functions, by the steps' names.

        Raises:
            DefinitionError: The flow or one of its steps has mistakes.
        """
        source, own = self.loadable()
        others = Roster(options.get("executors"), None).registered
        given: dict[str, Any] = {**options, "executors": own["executors"] | others}
        workflow: Workflow[Any] = Workflow(source, **given)
        for name in others.keys() - compiled_of(workflow).roster.used().keys():
            raise refusal(f"the flow names no step `{name}`", "check the name", keyword="executors")
        return workflow

    def loadable(self) -> tuple[Source, dict[str, Any]]:
        """Returns the flow's definition, and the options of `load` that go with it."""
        return workflow_of(self), {"executors": {f"{self.name}()": self.original}}

    def compile_as_workflow(self, load: Load) -> None:
        """Compiles the flow as the top graph of a workflow."""
        if load.options.history != "all":
            raise refusal("a flow is resumed from all its records", "leave `history` out", keyword="history")
        catalog_of(load).add_flow(self, load, ROOT)

    def as_child(self, load: Load) -> Child:
        """Returns the flow as a child that a node can run, such as a tool."""
        return catalog_of(load).child_of(self, load)

    def as_node_type(self) -> NodeType:
        """Returns the flow as a node type, for a graph."""
        return NodeType(self._open, blocking=False)

    def _open(self, setup: NodeSetup) -> Callable[..., Any]:
        scope, shape = scope_of(setup), shape_of(self.fn)
        for name in shape.unknown(setup.variables):
            setup.fault(f"the flow `{self.name}` has no parameter `{name}`", "variables", name)
        for name in shape.missing(setup.variables):
            setup.fault(f"the flow `{self.name}` needs `{name}`, which node `{setup.id}` doesn't bind")
        child = self.as_child(scope.file.load)
        # A flow's steps may lead back to it, and the outermost flow counts them all in its version.
        if scope.name != f"step `{self.name}`":
            adopt(setup, child)
        return opener_of(child)


def bad_arguments(workflow: Workflow[Any], input: object) -> Iterator[tuple[str, BaseException | None]]:
    """Yields the fields of an input that a flow would fail on as it begins. A graph has none."""
    if parameters := _flow_parameters(workflow):
        yield from parameters.problems(compiled_of(workflow).checked_input(input).fields())


def class_of_input(workflow: Workflow[Any]) -> type | None:
    """Returns a class with the annotations of a flow's parameters, or the class that a graph's input has."""
    if parameters := _flow_parameters(workflow):
        return parameters.as_class()
    checker = compiled_of(workflow).input_class
    return checker.kind if checker else None


def _flow_parameters(workflow: Workflow[Any]) -> FlowParameters | None:
    flow = compiled_of(workflow).roster.registered.get(f"{workflow.name}()")
    return _parameters_of(flow.fn) if isinstance(flow, Flow) else None
