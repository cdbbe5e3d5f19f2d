"""Writes a program as a loopledger workflow."""

from dataclasses import dataclass, field
from typing import Any

import loopledger

from realistic import steps
from realistic.programs import REQUIRED, Block, Call, Loop, Program, Read, Split, Step, nodes_in

TONE = "politely"


@dataclass
class _Graph:
    program: Program
    file: dict[str, Any]
    """The workflow that holds this graph's subgraphs."""
    children: dict[str, Any]
    """The child workflows at all depths, which the outermost file holds."""
    edges: list[dict[str, Any]] = field(default_factory=list)

    def binding(self, read: Any) -> Any:
        if not isinstance(read, Read):
            return read
        paths = []
        for node, path in read.sources:
            name = "input" if node == self.program.input else node
            paths.append(f"{name}{'[*]' * read.is_history}.{path}" if path else f"{name}[-1]")
        source = paths if len(paths) > 1 else paths[0]
        return source if read.default is REQUIRED else {"from": source, "default": read.default}

    def bindings(self, reads: dict[str, Any]) -> dict[str, Any]:
        return {name: self.binding(read) for name, read in reads.items()}

    def node(self, node: Step | Call) -> dict[str, Any]:
        config: dict[str, Any] = {"variables": self.bindings(node.variables)}
        if isinstance(node, Step):
            type = node.kind
            config |= {"tone": TONE} if type == "reword" else {}
        elif node.items:
            type = "iterator"
            config |= {"items": self.binding(node.items), "subgraph": node.id, "item_var": "text"}
            subgraph = _Graph(node.program, self.file, self.children).written()
            self.file.setdefault("subgraphs", {})[node.id] = subgraph
        else:
            type = "workflow"
            config["workflow"] = node.id
            self.children[node.id] = _file_of(node.program, self.children)
        return {"id": node.id, "type": type, "config": config}

    def link(self, way_in: dict[str, Any] | None, blocks: list[Block]) -> dict[str, Any] | None:
        """Adds the blocks' edges. The ways in and out are edges that still lack their `to`."""
        for block in blocks:
            first = block.first if isinstance(block, Split | Loop) else block
            if way_in:
                self.edges.append(way_in | {"to": first.id})
            way_in = {"from": first.id}
            if isinstance(block, Split):
                guards = [{"condition": condition.format(first.id)} for condition, _ in block.conditions]
                guards = [*guards, {"is_default": True}] if guards else [{}] * len(block.arms)
                for guard, arm in zip(guards, block.arms, strict=True):
                    self.link(way_in | guard, [*arm, block.last])
                way_in = {"from": block.last.id}
            elif isinstance(block, Loop):
                way_in = self.link(way_in, [*block.body, block.last])
                again = {"condition": block.condition[0].format(block.last.id), "max_iterations": 20}
                self.link(way_in | again, [first])
                way_in |= {"is_default": True}
        return way_in

    def written(self) -> dict[str, Any]:
        response = {
            "id": "done",
            "type": "response",
            "config": {"output": self.bindings(self.program.output)},
        }
        self.link(None, [*self.program.blocks, Step("done", "response", {})])
        return {"nodes": [*map(self.node, nodes_in(self.program.blocks)), response], "edges": self.edges}


def _file_of(program: Program, children: dict[str, Any]) -> dict[str, Any]:
    file: dict[str, Any] = {}
    return _Graph(program, file, children).written() | file


def definition_of(program: Program) -> dict[str, Any]:
    children: dict[str, Any] = {}
    return _file_of(program, children) | ({"workflows": children} if children else {})


def workflow_of(program: Program, name: str = "realistic") -> loopledger.Workflow:
    return loopledger.Workflow({"name": name, **definition_of(program)}, executors=steps.EXECUTORS)
