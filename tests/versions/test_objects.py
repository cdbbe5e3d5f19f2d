"""Objects of real libraries count by value: in the same way in every process, and with each edit."""

import pytest

from . import objects
from .projects import python


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    """The versions in two processes, which differ in their folder, their hash seed and their key."""
    return [
        python(tmp_path_factory.mktemp("project"), objects.__file__, job, seed=seed, SERVICE_API_KEY=key)
        for job, seed, key in (("edit", 0, "first-dummy-key"), ("repeat", 1, "second-dummy-key"))
    ]


@pytest.mark.slow
def test_every_object_is_stable_and_every_edit_counts(seen):
    here, elsewhere = seen
    assert len(here) >= 40
    faults = []
    for case, ((first, after_use), (edited, _)) in here.items():
        checks = {
            "changes with use": after_use != first,
            "differs in another process": elsewhere[case][0][0] != first,
            "misses the edit": edited == first,
        }
        faults += [f"{case}: {fault}" for fault, is_there in checks.items() if is_there]
    assert faults == []
