"""Holds each path against the return annotation of the executor whose outputs it reads."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping

from .. import _core
from .._definition import Faults
from .._definition.model import Location
from .._definition.wording import listed, quote
from .._executors import Shape
from .._values import Access, Misread, misread_output
from .scope import GraphScope

# For paths that the core has accepted. A key with an escape ends the part that is checked.
_ACCESS = re.compile(r"""\.([^\s.\[\]()!=<>&|,'"]+)|\[(?:"([^"\\]*)"|'([^'\\]*)'|(-?\d+))\]""")
_MOST_LISTED = 12


def check_reads(scope: GraphScope, shapes: Mapping[str, Shape]) -> None:
    """`shapes` are those of the nodes whose executors have a return annotation."""
    codecs = scope.file.load.codecs
    has_codec: Callable[[type], object] = codecs.of if codecs else lambda _: False
    known: dict[tuple[Shape, tuple[Access, ...]], Misread | None] = {}
    for text, source, start, at in _reads(scope):
        if (shape := shapes.get(source)) and shape.returns:
            accesses, end = _accesses(text, start + len(source))
            if (key := (shape, tuple(accesses))) not in known:
                known[key] = misread_output(shape.returns, accesses, has_codec)
            if found := known[key]:
                _report(found, text[start:end], scope.nodes[source].type, at, scope.file.faults)


def _reads(scope: GraphScope) -> Iterator[tuple[str, str, int, Location]]:
    """Each path as a text that holds it, its node, its offset in the text, and the text's place."""
    conditions = [(edge.condition, (*edge.at, "condition")) for edge in scope.graph.edges if edge.condition]
    for condition, at in (*conditions, *scope.other_conditions):
        yield from ((condition, source, start, at) for source, start in _core.condition_sources(condition))
    of_nodes = (each for node in scope.graph.nodes for each in (node.output or node.variables).values())
    for binding in (*of_nodes, *scope.other_bindings):
        yield from ((path, _core.path_source(path), 0, binding.at) for path in binding.sources)


def _accesses(text: str, position: int) -> tuple[list[Access], int]:
    if text.startswith("[", position):  # which records
        position = text.index("]", position) + 1
    accesses: list[Access] = []
    while found := _ACCESS.match(text, position):
        accesses.append(int(found[4]) if found[4] else found[1] or found[2] or found[3] or "")
        position = found.end()
    return accesses, position


def _report(found: Misread, path: str, executor: str, at: Location, faults: Faults) -> None:
    message = (
        f"{quote(path)} reads a field that is never there: "
        f"the {quote(found.owner)} from the executor `{executor}` has no {quote(found.field)}"
    )
    if found.fields == ["result"]:
        fix = "a value that is no mapping, dataclass or model is the output `result`"
    elif found.fields:
        fix = f"it has {listed(found.fields[:_MOST_LISTED], 'and')}"
    else:
        fix = found.form or "return the field, and say so in the executor's annotation"
    faults.add_ignored(at, message, fix, mark=found.field, near=(found.field, found.fields))
