"""A program imports no optional library until it uses a feature that needs it."""

import importlib
import subprocess
import sys

import pytest

OPTIONAL = {"click", "numpy", "openai", "opentelemetry", "pandas", "psycopg", "pydantic", "rich", "sqlite3"}


def printed_by(*lines):
    return subprocess.check_output([sys.executable, "-c", "\n".join(lines)], text=True).split()


@pytest.mark.parametrize(
    "program",
    [
        "loopledger.run_yaml('nodes: [{id: a, type: f}]', executors={'f': lambda: 1}).read('a.result')",
        "graph = loopledger.Graph(); graph.node(lambda: 1, id='a'); graph.build().run()",
        """loopledger.run_yaml("nodes: [{id: a, type: transform, config: {script: '1'}}]")""",
    ],
)
def test_a_plain_run_imports_no_library_of_another_feature(program):
    imported = printed_by(
        "import sys",
        "before = {*sys.modules}",  # a `.pth` file may have imported anything
        "import loopledger",
        program,
        "print(*sys.modules.keys() - before)",
    )
    assert "loopledger" in imported
    assert not OPTIONAL.intersection(imported)


def test_a_blocking_run_of_plain_functions_does_not_import_asyncio():
    assert printed_by(
        "import sys",
        "before = {*sys.modules}",
        "import loopledger",
        "loopledger.run_yaml('nodes: [{id: a, type: f}]', executors={'f': lambda: 1}, timeout=60)",
        "print('asyncio' in sys.modules.keys() - before)",
    ) == ["False"]


@pytest.mark.parametrize("package", ["", "._results", "._runs", "._values"])
def test_every_name_that_is_imported_on_first_use_can_be_found(package):
    module = importlib.import_module(f"loopledger{package}")
    assert [name for name in module.__all__ if not hasattr(module, name)] == []


@pytest.mark.parametrize("imports", ["yaml, loopledger", "loopledger, yaml"])
def test_yaml_dumps_read_only_values_whichever_is_imported_first(imports):
    assert printed_by(
        f"import {imports}",
        "value = loopledger.Ledger({'value': {'a': [1]}}).read('input.value')",
        "for dumper in yaml.SafeDumper, yaml.Dumper, yaml.CSafeDumper:",
        "    print(yaml.dump(value, Dumper=dumper))",
    ) == 3 * ["a:", "-", "1"]
