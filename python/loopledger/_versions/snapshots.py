"""Takes snapshots of all that a workflow's nodes depend on, and decides when a new one is needed."""

import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from glob import glob
from typing import Any, NamedTuple
from weakref import WeakSet

from .._core import Program, Watch, file_digest
from .files import Reader
from .origins import Project
from .reach import Hashed, Reach
from .tracking import Lock, Survey

# The snapshots with data that steps write to. Their runs may have done so since anyone looked.
_with_written_data: WeakSet["Snapshot"] = WeakSet()


class Subject(NamedTuple):
    """A value that counts toward the versions of some nodes, with all that it can reach."""

    label: str
    value: Any
    ignores: tuple[str, ...] = ()
    calls: Sequence[tuple[Program, int]] = ()  # the nodes that call it, if its files count
    owner: object = None  # what remembers the steps' writes to it, if not the value itself


class Probe(NamedTuple):
    """As a subject's value, this stands for the text that `read(argument)` gives when a snapshot is taken."""

    read: Callable[[str], str | None]
    argument: str = ""
    is_watched: bool = True  # each run reads it again


class Snapshot:
    """What the subjects were at one time. Data is hashed at once, and code when it is needed."""

    is_retired = False  # a newer snapshot notes the files of the workflow's calls

    def __init__(self, subjects: Mapping[Hashable, Subject], project: Project) -> None:
        self._subjects = dict(subjects)
        self._survey = Survey(project)
        self._hashed: dict[Hashable, Hashed] = {}
        self.folder = project.folder
        self.reaches: dict[Hashable, Reach] = {}
        self.readers: dict[Hashable, Reader] = {}
        self.watch = Watch([])
        with Lock.current:
            for snapshot in list(_with_written_data):
                snapshot.settle(is_sure=False)
            self._extend(may_import=False)

    def settle(self, is_sure: bool) -> None:
        """Puts down to steps what has changed. `is_sure` says that only they have run since the last look."""
        with Lock.current:
            if self.watch.take_has_run() or is_sure:
                self._survey.settle(is_sure and not self.is_retired)
                self._extend(may_import=False)

    def hashed(self, key: Hashable, statements: str | None = None) -> Hashed:
        """Returns the hashes of a subject. `statements` is their hash in a process that had the source."""
        with Lock.current:
            if key not in self._hashed:
                statements = self.statements(key) if statements is None else statements
                self._hashed[key] = self._whole(key).hashed(statements)
            return self._hashed[key]

    def statements(self, key: Hashable) -> str:
        return self._whole(key).statements()

    def _whole(self, key: Hashable) -> Reach:
        with Lock.current:
            if not self.reaches[key].is_whole:
                self._extend(may_import=True)
            return self.reaches[key]

    def add(self, key: Hashable, subject: Subject, attribute: str) -> None:
        """Takes in a subject that only some runs have, and that code gets as an attribute, as `ctx.deps`."""
        with Lock.current:
            if key not in self._subjects:
                self._subjects[key] = subject
                self._extend(may_import=True)
                for reader in self.readers.values():
                    if attribute in reader.reach.words:
                        reader.follow(self.reaches[key])

    def value_of(self, key: Hashable) -> Any:
        return next(iter(self.reaches[key].slots)).value

    def _extend(self, may_import: bool) -> None:
        """Follows each subject that is new, or whose code imports modules that were not there before."""
        survey = self._survey
        for key, (label, value, ignores, calls, owner) in self._subjects.items():
            if key in self.reaches and self.reaches[key].is_whole:
                continue
            if type(value) is Probe:
                root = survey.slot(label, value.read, value.argument, value, None)
                root.is_watched = value.is_watched
            else:
                root = survey.fixed(label, value, value if owner is None else owner, label)
            reach = self.reaches[key] = Reach(survey, root, ignores, may_import)
            if calls and not (self.is_retired and key in self.readers):
                self.readers[key] = Reader(reach, ignores, calls)
        had_run, self.watch = self.watch.take_has_run(), survey.watch()
        if had_run:
            self.watch.admits_run()
        if survey.variables_set or any(slot.written for slot in survey.slots.values()):
            _with_written_data.add(self)


def files_digest(folder: str, pattern: str) -> str:
    """Returns the names and digests of the files that match a pattern, or are in a folder that does."""
    found = set(glob(pattern, root_dir=folder, recursive=True))
    found |= {each for name in found for each in glob(f"{name}/**", root_dir=folder, recursive=True)}
    return " ".join(f"{name} {file_digest(os.path.join(folder, name))}" for name in sorted(found))
