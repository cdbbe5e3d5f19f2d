import runpy
import sys
from contextlib import contextmanager
from pathlib import Path

import loopledger

EXAMPLES = Path(__file__).parents[2] / "examples"


@contextmanager
def example(folder, file):
    """The module's globals, with its neighbours importable as they are when it is run."""
    sys.path.insert(0, str(EXAMPLES / folder))
    try:
        yield runpy.run_path(str(EXAMPLES / folder / file), run_name="example")
    finally:
        sys.path.remove(str(EXAMPLES / folder))
        for name in ("steps", "tools"):
            sys.modules.pop(name, None)


def from_yaml(graph, **options):
    return loopledger.loads(graph.to_yaml(), executors=graph.executors, schemas=graph.schemas, **options)


def versions(workflow):
    graphs = loopledger._core.load_json(workflow._compiled.versions.now().text)["graphs"]
    return {
        (name, id): node["version"] for name, each in graphs.items() for id, node in each["nodes"].items()
    }
