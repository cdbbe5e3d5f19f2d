"""`Status` is made from the core's list, and type checkers know it from the extension's stub."""

import ast
import json
import pickle
from pathlib import Path

import loopledger
from loopledger import Status


def test_type_checkers_see_the_members_that_there_are():
    stub = ast.parse(Path(loopledger.__file__).with_name("_core.pyi").read_text(encoding="utf-8"))
    [declared] = (each for each in stub.body if getattr(each, "name", None) == "Status")
    members = [(line.targets[0].id, line.value.value) for line in declared.body if type(line) is ast.Assign]
    assert members == [(status.name, status.value) for status in Status]


def test_a_status_is_its_name_as_text():
    status = Status("Paused")
    assert (f"{status}", repr(status), json.dumps(status)) == ("Paused", "'Paused'", '"Paused"')
    assert pickle.loads(pickle.dumps(status)) is Status.Paused
