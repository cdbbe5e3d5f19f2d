"""The `workflow` node: runs another workflow file as one step."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Mapping
from typing import TYPE_CHECKING, Any

from .._compile import node_type, scope_of
from .._core import Attempt, Form
from .._errors import ChildFailed, InputError, PathError
from .._executors import takes

if TYPE_CHECKING:
    from .._compile import NodeSetup
    from .._core import Context, Kept


@node_type(blocking=False)
def workflow(setup: NodeSetup) -> Callable[..., Any]:
    stem = setup.config["workflow"]
    child = setup.workflow(stem, "workflow")
    fields = setup.config.get("output")
    # Only on demand: a time in its outputs would make each run's record differ from the last one's.
    tells_how = not scope_of(setup).own_fields_read.isdisjoint(("_status", "_timing_ms"))

    @takes(Form.Kept)
    def run_child(ctx: Context, /, **variables: Kept) -> Generator[Any, list[Any], object]:
        assert child is not None  # or the load would have failed
        try:
            input = child.check_input(variables)
        except InputError as error:
            raise InputError(f"the workflow `{stem}` refuses its input: {error}") from None
        start = time.perf_counter()
        [output] = yield ctx.run([(child, input)], _kept=True)
        if isinstance(output, ChildFailed):
            raise ChildFailed(f"the workflow `{stem}` failed: {output}") from output.__cause__
        outputs = _chosen(output.fields(), fields, stem) if fields else output
        if not tells_how:
            return outputs
        status = "Partial" if Attempt(ctx).children_fell_short() else "Success"
        return {
            **(outputs if fields else output.fields()),
            "_status": status,
            "_timing_ms": round((time.perf_counter() - start) * 1000),
        }

    return run_child


def _chosen(output: Mapping[str, Any], fields: Mapping[str, str], stem: str) -> dict[str, Any]:
    for field in fields.values():
        if field not in output:
            there = ", ".join(f"`{name}`" for name in output) or "none"
            raise PathError(f"the workflow `{stem}` has no output `{field}`; its outputs are: {there}")
    return {name: output[field] for name, field in fields.items()}
