"""A process pays at its start only for what it uses."""

import subprocess
import sys

import pytest
from loopledger import _kernel

FROM_TEXT = "loopledger.run_yaml('nodes: [{id: a, type: f}]', executors={'f': lambda: 1}).read('a.result')"
FROM_A_MAPPING = "loopledger.Workflow({'nodes': [{'id': 'a', 'type': 'f'}]}, executors={'f': lambda: 1})"
LIBRARIES = {"opentelemetry", "asyncio", "pydantic", "sqlite3", "click", "rich", "hashlib", "json"}


def printed_by(*lines):
    return subprocess.check_output([sys.executable, "-c", "\n".join(lines)], text=True).split()


def imported_by(*lines):
    """Less what the environment imports by itself, as through a `.pth` file."""
    program = "import sys", "before = {*sys.modules}", "import loopledger", *lines
    found = printed_by(*program, "print(*sys.modules.keys() - before)")
    return {name.removeprefix("loopledger.") for name in found}


def test_a_plain_run_imports_nothing_for_other_features():
    imported = imported_by(FROM_TEXT)
    assert {"yaml", "_workflow"} <= imported
    assert not imported & {*LIBRARIES, "inspect", "dataclasses", "dis", "queue"}
    assert not imported & {"_kernel", "_runs.job", "_driving.threads", "_results.stages", "_results.journals"}
    assert not imported & {"_definition.report", "_definition.outline", "_values.hints", "_executors.seats"}


def test_a_workflow_that_is_no_text_imports_no_yaml():
    assert "yaml" not in imported_by(f"{FROM_A_MAPPING}.run()")


@pytest.mark.parametrize(
    "program",
    [
        "graph = loopledger.Graph(); graph.node(lambda: 1, id='a'); graph.build().run()",
        """loopledger.run_yaml("nodes: [{id: a, type: transform, config: {script: '1'}}]")""",
    ],
)
def test_what_stands_on_the_kernel_imports_only_its_part_of_it(program):
    imported = imported_by(program)
    assert "_kernel" in imported
    assert not imported & {*LIBRARIES, "pathlib", "pickle", "_runs.job", "_runs.streams", "_results.journals"}


def test_every_name_of_the_kernel_has_a_home():
    assert all(hasattr(_kernel, name) for name in _kernel.__all__)


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="typing no longer compiles them at once")
def test_no_class_of_a_plain_run_has_its_fields_annotated_as_text():
    assert not printed_by(
        "import sys, typing, loopledger",
        FROM_TEXT,
        "modules = [vars(each) for name, each in sys.modules.items() if name.startswith('loopledger')]",
        "classes = {each for module in modules for each in module.values() if isinstance(each, type)}",
        "print(*(each for each in classes if 'ForwardRef' in str(vars(each).get('__annotations__'))))",
    )


@pytest.mark.parametrize("imports", ["yaml, loopledger", "loopledger, yaml"])
def test_yaml_dumps_read_only_values_whichever_is_imported_first(imports):
    assert printed_by(
        f"import {imports}",
        "value = loopledger.Ledger({'value': {'a': [1]}}).read('input.value')",
        "for dumper in yaml.SafeDumper, yaml.Dumper, yaml.CSafeDumper:",
        "    print(yaml.dump(value, Dumper=dumper))",
    ) == 3 * ["a:", "-", "1"]
