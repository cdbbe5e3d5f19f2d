"""The nodes that run another graph.

An `iterator` runs a subgraph for each item of a list, and a `workflow` node runs a workflow as one step.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Mapping
from typing import Any

from .._compile import NodeSetup, node_type, scope_of
from .._core import Attempt, Context, Form, Kept
from .._errors import ChildFailed, InputError, PathError
from .._executors import takes

_ITEMS = "@items"


class ItemsError(InputError):
    """Raised when an iterator's `items` are no list, or too many."""

    retryable = False


@node_type(blocking=False)
def iterator(setup: NodeSetup) -> Callable[..., Any]:
    """Makes the executor of an `iterator` node."""
    config = setup.config
    key = "subgraph" if "subgraph" in config else "subgraph_ref"
    subgraph = setup.subgraph(config[key], key)
    setup.bind(_ITEMS, config["items"], "items")
    item_name, index_name = config.get("item_var", "item"), config.get("index_var")
    _check_names(setup, item_name, index_name)
    limit = config.get("max_iterations", 1000)
    concurrency = config.get("max_concurrency", 5) if config.get("parallel") else 1
    fail_fast = config.get("on_error", "fail_fast") == "fail_fast"

    @takes(Form.Kept)
    def iterate(ctx: Context, /, **variables: Kept) -> Generator[Any, list[Any], dict[str, Any]]:
        items = _checked_items(variables.pop(_ITEMS), limit)
        children: list[tuple[Any, dict[str, Any]]]
        if index_name is None:
            children = [(subgraph, {item_name: item, **variables}) for item in items]
        else:
            children = [
                (subgraph, {item_name: item, index_name: index, **variables})
                for index, item in enumerate(items)
            ]
        outcomes = yield ctx.run(children, concurrency=concurrency, fail_fast=fail_fast, _kept=True)
        return _outputs(outcomes, fail_fast)

    return iterate


def _check_names(setup: NodeSetup, item_name: str, index_name: str | None) -> None:
    if index_name == item_name:
        setup.fault(f"`{item_name}` names both the item and its index", "index_var", suggestion="rename one")
    for name, key in ((item_name, "item_var"), (index_name, "index_var")):
        if name is not None and name in setup.variables:
            setup.fault(
                f"the variable `{name}` has the same name as the iterator's `{key}`",
                "variables",
                name,
                suggestion=f"rename the variable, or set `{key}` to another name",
            )


def _checked_items(given: Kept, limit: int) -> list[Kept]:
    if given.kind == "null":
        return []
    if (items := given.items()) is None:
        raise ItemsError(
            f"`items` must be a list, but it is {given.kind.replace('a boolean', 'true or false')}"
        )
    if len(items) > limit:
        raise ItemsError(f"there are {len(items)} items, but `max_iterations` is {limit}: raise it")
    return items


def _outputs(outcomes: list[Any], fail_fast: bool) -> dict[str, Any]:
    errors = []
    for index, outcome in enumerate(outcomes):
        if isinstance(outcome, ChildFailed):
            if fail_fast:
                raise ChildFailed(f"item {index} failed: {outcome}") from outcome.__cause__
            outcomes[index] = {"_error": str(outcome)}
            errors.append({"index": index, "error": str(outcome)})
    return {
        "results": outcomes,
        "count": len(outcomes),
        "success_count": len(outcomes) - len(errors),
        "error_count": len(errors),
        "errors": errors,
    }


@node_type(blocking=False)
def workflow(setup: NodeSetup) -> Callable[..., Any]:
    """Makes the executor of a `workflow` node."""
    stem = setup.config["workflow"]
    child = setup.workflow(stem, "workflow")
    fields = setup.config.get("output")
    # These two are output only if they are read, since a time would make each run's record differ.
    is_status_read = not scope_of(setup).own_fields_read.isdisjoint(("_status", "_timing_ms"))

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
        if not is_status_read:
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
