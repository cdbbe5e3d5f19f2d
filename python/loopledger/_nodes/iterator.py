"""The `iterator` node: runs a subgraph once for each item of a list."""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any

from .._compile import node_type
from .._core import Form
from .._errors import ChildFailed, InputError
from .._executors import takes

if TYPE_CHECKING:
    from .._compile import NodeSetup
    from .._core import Context, Kept

_ITEMS = "@items"


class ItemsError(InputError):
    """An iterator can't take its `items`."""

    retryable = False


@node_type(blocking=False)
def iterator(setup: NodeSetup) -> Callable[..., Any]:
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
    failures = [(index, each) for index, each in enumerate(outcomes) if isinstance(each, ChildFailed)]
    for index, failure in failures:
        if fail_fast:
            raise ChildFailed(f"item {index} failed: {failure}") from failure.__cause__
        outcomes[index] = {"_error": str(failure)}
    return {
        "results": outcomes,
        "count": len(outcomes),
        "success_count": len(outcomes) - len(failures),
        "error_count": len(failures),
        "errors": [{"index": index, "error": str(failure)} for index, failure in failures],
    }
