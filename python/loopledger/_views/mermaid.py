"""Draws a workflow as a Mermaid flowchart. The ids are made up here, so a file's text is only a label."""

from __future__ import annotations

import re
from collections.abc import Iterator

from .._definition import Definition, Edge, Graph, Node
from .wording import edge_notes

_SHAPES = {
    "start": '(["{}"])',
    "response": '(["{}"])',
    "checkpoint": '{{{{"{}"}}}}',
    "iterator": '[["{}"]]',
    "workflow": '[["{}"]]',
}
_NAMED_ENTITIES = {'"': "quot", "<": "lt", ">": "gt", "&": "amp"}
# Labels pass through Mermaid's grammar, Markdown and HTML; this is whatever one of them would act on.
_SPECIAL = re.compile(
    r"""[^\w .,=!?()/'+|-]
      | (?<![^\W_])_ | _(?![^\W_])    # emphasis
      | ^[-+=|] | (?<=\d)[.)](?=[ ]|$)  # lists
      | (?<=direction)[ ] | (?<=www)\.
    """,
    re.VERBOSE,
)


def flowchart(definition: Definition) -> str:
    boxes = {name: f"s{number}" for number, name in enumerate(definition.subgraphs)}
    lines = ["flowchart TD", *_graph(definition.graph, "", "  ")]
    calls = list(_calls(definition.graph, "", boxes))
    for name, graph in definition.subgraphs.items():
        box = boxes[name]
        lines += [f'  subgraph {box} ["{_label(name)}"]', *_graph(graph, box, "    "), "  end"]
        calls += _calls(graph, box, boxes)
    return "\n".join(lines + calls)


def _graph(graph: Graph, prefix: str, indent: str) -> Iterator[str]:
    ids = {node.id: f"{prefix}n{number}" for number, node in enumerate(graph.nodes)}
    for node in graph.nodes:
        yield indent + ids[node.id] + _shape(node)
    for edge in graph.edges:
        yield f"{indent}{ids[edge.source]} {_arrow(edge)} {ids[edge.target]}"


def _calls(graph: Graph, prefix: str, boxes: dict[str, str]) -> Iterator[str]:
    """Yields the links from iterators and tool users to the subgraphs that they run."""
    for number, node in enumerate(graph.nodes):
        names = []
        if node.type == "iterator":
            names = [node.config.get("subgraph") or node.config.get("subgraph_ref")]
        elif node.type == "generate":
            names = [tool.get("ref") for tool in node.config.get("tools") or ()]
        yield from (f"  {prefix}n{number} -.- {boxes[name]}" for name in names if name in boxes)


def _shape(node: Node) -> str:
    kind = None if node.type == node.id else f"({node.type})"
    return _SHAPES.get(node.type, '["{}"]').format(_label(node.label or node.id, kind))


def _arrow(edge: Edge) -> str:
    label = _label(*edge_notes(edge))
    line = "-.->" if edge.on_error or edge.is_default else "-->"
    return f'{line}|"{label}"|' if label else line


def _label(*parts: str | None) -> str:
    lines = (" ".join(part.split()) or "\N{OPEN BOX}" for part in parts if part)
    return "<br>".join(_SPECIAL.sub(_entity, line) for line in lines)


def _entity(match: re.Match[str]) -> str:
    return f"#{_NAMED_ENTITIES.get(match[0], ord(match[0]))};"
