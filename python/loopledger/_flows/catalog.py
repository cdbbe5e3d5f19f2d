"""Compiles a workflow's flows, and the steps that they name or come to."""

from __future__ import annotations

from collections.abc import Callable, Generator
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from .. import _core
from .._builder import Site, refusal
from .._compile import Child, Load, Part, compile_body, compile_step, link_flow, load_apart
from .._driving import RLock
from .._errors import ChildFailed, DefinitionError
from .._executors import Callee, shape_behind, takes
from .._per_run import Belongings
from .bodies import BlockingBody, line_of
from .calling import FlowParameters, is_async, target_of
from .discovery import steps_named_by
from .holdings import hashed, holdings_of
from .steps import SLEEP, Step
from .writing import source_of

AnyStep = Step[..., Any]
# The variant of a copy whose options can't be compared. Reuse takes it for no other.
_UNIQUE = 1
_NODE_KINDS = {"flow": "subflow", "checkpoint": "question", "sleep": "sleep"}


def catalog_of(load: Load) -> Catalog:
    if Catalog not in load.shared:
        load.shared[Catalog] = Catalog(load)
    catalog: Catalog = load.shared[Catalog]
    return catalog


class Catalog:
    """The flows and steps of one workflow."""

    def __init__(self, load: Load) -> None:
        self._load = load
        self._children: dict[AnyStep, Child] = {}  # by flow
        self._named: dict[AnyStep, list[AnyStep]] = {}  # by flow
        self._found: dict[str, AnyStep] = {}  # the steps that the load found, by name
        self._parts: dict[str, Part] = {}  # of those
        self._targets: WeakKeyDictionary[AnyStep, _core.Target] = WeakKeyDictionary()
        self._lock = RLock()
        load.add_hook(Belongings)  # a model step that turns up during a run needs it too

    def child_of(self, flow: AnyStep, load: Load) -> Child:
        """Returns a flow as the child of a node, of a model or of another flow."""
        flow = flow.original
        return self._children.get(flow) or Child(self.add_flow(flow, load, f"flow `{flow.name}()`"), flow.fn)

    def add_flow(self, flow: AnyStep, load: Load, name: str) -> Part:
        """Compiles a flow's body as the graph with this name, and with it the steps that it names."""
        id = f"{flow.name}()"
        load.roster.adopt(id, flow)
        if (other := load.roster.registered[id].original) is not flow:
            raise _two_steps(flow, other)
        part = compile_body(load, name, id, self._executor(flow), is_async(flow.fn))
        if load.roster is self._load.roster:
            if name:
                self._children[flow] = Child(part, flow.fn)
            link_flow(load, part, self._steps_beneath(flow))
        return part

    def _executor(self, flow: AnyStep) -> Callable[..., Any]:
        parameters, max_steps = FlowParameters(flow.fn), flow.recipe.options["max_steps"]
        kind: Any = BlockingBody
        if is_async(flow.fn):
            from .loop import AsyncBody  # a program without async flows is spared the import of asyncio

            kind = AsyncBody

        @takes(_core.Form.Kept)
        def run_body(ctx: _core.Context, /, **input: _core.Kept) -> Any:
            arguments = parameters.own_arguments(input, ctx)
            body = kind(ctx, max_steps, kind is not BlockingBody)
            body.prepare(flow.name, flow.fn, self)
            return body.run(partial(flow.fn, **arguments))

        return run_body

    def _steps_beneath(self, flow: AnyStep) -> list[Part]:
        """Compiles the steps of a flow and of the flows that it names, and returns them."""
        flows = [flow]
        for each in flows:
            if each not in self._named:
                self._named[each] = [SLEEP, *steps_named_by(each.fn)]
                for step in self._named[each]:
                    self._add(step)
            inner = dict.fromkeys(step.original for step in self._named[each] if step.recipe.kind == "flow")
            flows += [other for other in inner if other not in flows]
        names = {step.name for each in flows for step in self._named[each]}
        return [self._parts[name] for name in sorted(names) if name in self._parts]

    def _add(self, step: AnyStep) -> None:
        if (known := self._found.get(step.name)) is None:
            self._found[step.name] = step
            self._parts[step.name], self._targets[step] = self._compile(step, self._load, 0, None)
        elif known.original is not step.original:
            raise _two_steps(step, known)

    def target(self, step: AnyStep, own: dict[str, Any]) -> _core.Target:
        """Returns what the extension needs to call a step. `own` has the body's steps that no load found."""
        if target := self._targets.get(step):
            return target
        found = self._found.get(step.name)
        known = found or own.setdefault(step.name, step)
        # A flow may make the same step anew in each round.
        is_made_anew = not found and step.original.recipe.written.is_by_flow and _site(known) == _site(step)
        if known.original is not step.original and not is_made_anew:
            raise _two_steps(step, known)
        with self._lock:
            load = load_apart(self._load)
            _, target = self._compile(step, load, _variant(step, known), self._parts.get(step.name))
        for check in load.checks:
            check()
        if load.roster.seats and not found:
            raise DefinitionError(
                "It holds state, so its run must own it from the start. Make it outside the flow, and "
                "name it in the flow's code"
            )
        if found:
            self._targets[step] = target
        return target

    def _compile(
        self, step: AnyStep, load: Load, variant: int, found: Part | None
    ) -> tuple[Part, _core.Target]:
        kind, shape = step.recipe.kind, shape_behind(step.fn)
        source, options = source_of(step, shape, load.roster)
        # A copy has the executor of the step that the load found, with its instance and its seat.
        shared = found.nodes[0].executor if found and kind == "executor" else None
        name = f"step `{step.name}`"
        holdings = holdings_of(step)
        hidden = () if kind == "generate" else tuple(holdings)  # a model step passes over them itself
        part, fixed = compile_step(load, name, source, options, _NODE_KINDS.get(kind, "tool"), shared, hidden)
        if holdings and not isinstance(part.nodes[0].executor, Callee):
            config = step.recipe.options.get("config")
            if found and config != self._found[step.name].recipe.options.get("config"):
                raise DefinitionError(
                    "It holds state, so all its calls must have one `config`. Pass the data as an argument"
                )
            holdings = {}
        held = partial(hashed, holdings, load.classes) if holdings else None
        return part, target_of(step, shape, part, fixed, variant, held)


def opener_of(child: Child) -> Callable[..., Any]:
    """Returns the executor that runs a flow in a frame of its own."""

    @takes(_core.Form.Kept)
    def open_flow(ctx: _core.Context, /, **arguments: _core.Kept) -> Generator[Any, list[Any], object]:
        [result] = yield ctx.run([(child, arguments)], _kept=True)
        if isinstance(result, ChildFailed):
            raise result
        return result

    return open_flow


def _site(step: AnyStep) -> Site:
    return step.original.recipe.written.site


def _two_steps(step: AnyStep, other: AnyStep) -> DefinitionError:
    message = f"two steps are called `{step.name}`; the other is at {line_of(*_site(other))}"
    return refusal(message, "give one of them a `name=`", site=_site(step))


def _variant(step: AnyStep, known: AnyStep) -> int:
    """Returns a hash of how a copy's options differ from those of the step that has a version."""
    ours, theirs = step.recipe.options, known.recipe.options
    differing = {name: ours.get(name) for name in {*ours, *theirs} if ours.get(name) is not theirs.get(name)}
    if not all(type(value) in (str, int, float, bool, type(None)) for value in differing.values()):
        return _UNIQUE
    return _core.checksum(ascii(sorted(differing.items())).encode()) % 2**52 + _UNIQUE + 1
