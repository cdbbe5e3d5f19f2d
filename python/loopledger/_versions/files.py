"""Notes the files that each call reads, and checks later whether they still hold the same.

An audit hook reports each `open`, and `paths` tells what native code may read. When the call ends, the engine
keeps its files as memos. A digest is salted with the executor's code, which no store has, so that a short
secret in a file can't be guessed.
"""

from __future__ import annotations

import linecache
import os
import sys
import threading
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from functools import cache, cached_property
from importlib.util import source_from_cache
from traceback import walk_stack
from types import FrameType, FunctionType
from typing import Any
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary

from .._core import Program, buffer_digest, current_calls, file_digest, listen_for_files
from .bytecode import code_digest, names_in
from .origins import is_installed
from .paths import MOST_FILES, Named, PathUses, files_behind, named_below, opened, written
from .reach import Reach
from .spelling import is_secret_name
from .tracking import Lock

Digests = dict[str, int]
"""The digests of files, by their paths. `file_digest` says how a path stands for a folder."""

_IN_THE_PROJECT = "<project>"
_OF_THE_SYSTEM = (
    "/proc/",
    "/sys/",
    "/dev/",
    "/usr/lib/",
    "/usr/share/",
    "/run/secrets/",
    "/var/run/secrets/",
)
_OF_LIBRARIES = ("/etc/", os.path.expanduser("~/."))  # their own settings, credentials and caches
# What these functions and modules open is code or a log, or tells of packages.
_HOUSEKEEPING = {
    *("_find_and_load", "_fill_cache", "zipimport", "traceback", "inspect", "warnings"),
    *("importlib.metadata", "importlib_metadata", "pkg_resources", "logging", "loguru._logger"),
}
_THREADS = ("Thread", "ThreadPool", "ThreadPoolExecutor", "run_in_executor", "submit", "aiofiles", "Parallel")
_WRITING = os.O_WRONLY | os.O_TRUNC | os.O_EXCL
_CHEAP_SECONDS = 0.005
_CHEAP_SIZE = _CHEAP_SECONDS * 1e6

_readers: WeakValueDictionary[tuple[int, int], Reader] = WeakValueDictionary()
_in_caches: WeakKeyDictionary[FunctionType, Digests] = WeakKeyDictionary()
_on_threads: WeakSet[CallFiles] = WeakSet()


class Reader:
    """An executor whose files count. It serves the calls of its `nodes` until another takes its place."""

    def __init__(self, reach: Reach, ignores: Collection[str], nodes: Sequence[tuple[Program, int]]) -> None:
        self.reach, self.ignores, self.folder = reach, ignores, reach.survey.project.folder
        self._programs = {program for program, _ in nodes}
        self._reaches: list[Reach] = []
        self.is_watched = False  # its calls may rest on files that they don't open
        self.scans: dict[str, tuple[int | None, float]] = {}  # of large folders, and when to repeat each
        # What any thread reads outside a call, if the executor may hand work to one.
        self.on_threads: CallFiles | None = None
        self.follow(reach)
        _readers.update({(id(program), node): self for program, node in nodes})
        _listen()

    def follow(self, reach: Reach) -> None:
        """Takes in the paths of a reach, and its caches and data, which may keep a file's contents."""
        self._reaches.append(reach)
        slots = {slot: None for each in self._reaches for slot in each.slots}
        cached: list[Any] = [function for slot in slots for function in slot.counted.cached]
        cached += [linecache.updatecache] if "getline" in self.reach.words else []
        self.caches = {id(each.__code__): _in_caches.setdefault(each, {}) for each in cached}
        data = (each for each in slots if each.can_change or each.name in reach.survey.assigned)
        self.data = [each for each in data if not hasattr(type(each.value), "cache_clear")]
        self.keepers = {id(self), *self.caches, *(id(each.value) for each in self.data)}
        if not reach.words.isdisjoint(_THREADS) or "ThreadPool" in " ".join(reach.trusted()):
            self.on_threads = self.on_threads or CallFiles(self)
            _on_threads.add(self.on_threads)
        self._checks, self._has_read = 0, False
        for derived in ("code", "named"):
            vars(self).pop(derived, None)
        parts = [each.without_steps() for each in self._reaches]
        self._functions = [function.__code__ for functions, _ in parts for function in functions]
        self._slots = {slot for _, found in parts for slot in found}
        has_paths = any(slot.first.has_paths for slot in self._slots)
        self.paths = self.code.paths_named(self.named) if has_paths else set()
        if has_paths or any(self._kept()):
            self.watch()

    @cached_property
    def code(self) -> PathUses:
        return PathUses(self._functions, {word for reach in self._reaches for word in reach.words})

    @cached_property
    def named(self) -> list[Named]:
        """The paths in its data, and the texts in what is small of it."""
        slots = (each for each in self._slots if each.first.has_paths or each.first.size < _CHEAP_SIZE)
        return list(self.code.named_in((slot.name, slot.value) for slot in slots))

    def narrowed(self, path: str, given: list[Named], is_searched: bool) -> list[str]:
        """Returns the path, or for a whole folder with code in it, what the step's texts name there.

        Such a folder also has logs and results, which change by themselves.
        """
        if not self._is_all_of_a_project(path):
            return [path]
        texts = [text for code in self._functions for text in names_in(code).texts]
        texts += [value for _, value in given + self.named if type(value) is str]
        named = named_below(os.path.dirname(path), texts, is_searched)
        outputs = written(self.paths)
        return [p for p in named if not self._is_all_of_a_project(p) and os.path.abspath(p) not in outputs]

    def _is_all_of_a_project(self, path: str) -> bool:
        if os.path.basename(path) != "*":
            return False
        homes = {self.folder, os.path.expanduser("~"), *(each.co_filename for each in self._functions)}
        return any((each + os.sep).startswith(os.path.abspath(path)[:-1]) for each in homes)

    @cached_property
    def salt(self) -> str:
        return next((code_digest(each.__code__) for each in self.reach.functions), "")

    def watch(self) -> None:
        self.is_watched = True
        for program in self._programs:
            program.keep_files()

    def offer(self, path: str, digest: int, frames: list[FrameType], is_of_a_call: bool) -> None:
        """Notes a file that is being read in the caches that it is read within, and in a call's data."""
        for reader in () if self._has_read else set(_readers.values()):
            if not reader.keepers.isdisjoint(self.keepers):
                reader.watch()
        self._has_read = True
        for files in (self.caches.get(id(frame.f_code)) for frame in frames):
            if files is not None:
                _keep(files, {path: digest})
        for slot in self.data if is_of_a_call else ():
            slot.offered[path] = digest

    def kept_files(self, offered: Digests, found: Digests) -> Digests:
        """Returns the files that an ending call may have found in memory. Written data keeps `found`."""
        kept = self.on_threads.found() if self.on_threads else {}
        self._checks += bool(offered)
        for slot in self.data:
            # Large data is read again only after 1, 2, 4, 8, ... calls.
            is_due = slot.first.size < _CHEAP_SIZE or (offered and self._checks.bit_count() == 1)
            if slot.offered and is_due and not slot.written:
                slot.settle(self.reach.survey, is_sure=True)
            for path in offered:
                slot.offered.pop(path, None)
            if entry := slot.written:
                _keep(entry.files, found)
                kept |= slot.offered  # by calls that are still under way
        return kept | {path: digest for files in self._kept() for path, digest in files.items()}

    def _kept(self) -> Iterator[Digests]:
        yield from self.caches.values()
        yield from (entry.files for slot in self.data if (entry := slot.written))


class CallFiles:
    """The files that one call has read, has written, or may have handed to native code."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self._read: Digests = {}  # through Python
        self._reached: dict[str, tuple[int | None, bool]] = {}  # each with whether it was looked at just now
        self._made: set[str] = set()
        self._given: set[str] = set()
        self._named: set[str] = set()  # the paths that its code makes

    def begin(self, arguments: list[Any], variables: list[Named]) -> None:
        """Looks at the files behind the call's paths. The engine calls this before the executor."""
        named = self.reader.code.given_in(arguments, variables)
        given = self.reader.code.made_of(named)
        self._given = {os.path.abspath(path) for path, _ in opened(given)}
        self._named = {os.path.abspath(path) for path, _ in given | self.reader.paths}
        if self.reader.caches or self.reader.data:  # an earlier call may have left the contents there
            given |= opened(given)
        named += [("", each) for each in arguments if type(each) is str]
        for path in files_behind(given | self.reader.paths, arguments):
            self.search(path, named, is_computed=os.path.abspath(path) in self._named)

    def search(self, path: str, given: list[Named], is_computed: bool) -> None:
        """Notes what counts of a pattern. If the code computes a name and none is found, all of it does."""
        for each in self.reader.narrowed(path, given, is_computed) or [path] * is_computed:
            self.reach(each)

    def reach(self, path: str) -> None:
        """Notes a file, or a pattern of files, that counts unless the call changes it."""
        if path not in self._reached and self._counts(path):
            digest, until = self.reader.scans.get(path, (None, 0))
            is_due, started = time.monotonic() >= until, time.thread_time()
            self._reached[path] = (digest := file_digest(path) if is_due else digest), is_due
            if "*" in path and (seconds := time.thread_time() - started) > _CHEAP_SECONDS:
                self.reader.scans[path] = digest, time.monotonic() + 20 * seconds

    def write(self, path: str) -> None:
        self._made.add(os.path.abspath(path))

    def read(self, path: str, frames: list[FrameType]) -> None:
        if not self._counts(path):
            return
        digest = file_digest(path)
        with Lock.current:
            if self is self.reader.on_threads:
                _keep(self._read, {path: digest})
            else:
                self._read.setdefault(path, digest)
            if os.path.abspath(path) not in self._given:
                self.reader.offer(path, digest, frames, self is not self.reader.on_threads)

    def found(self) -> Digests:
        """Returns the files that the call has read, and has neither made nor removed."""
        read = ((path, digest) for path, digest in self._read.copy().items() if self._counts(path))
        return {path: digest for path, digest in read if bool(digest) == os.path.exists(path.rstrip("*"))}

    def close(self) -> list[tuple[str, str]]:
        """Returns the path and the salted digest of each file that the call's outcome rests on."""
        reader, found = self.reader, self.found()
        own = {path: digest for path, digest in found.items() if os.path.abspath(path) not in self._given}
        with Lock.current:
            files = reader.kept_files(self._read, own) | found
        files = dict(self._unchanged(files)) | files
        inside = reader.folder + os.sep
        return [(_as_noted(path, inside), _salted(reader.salt, digest)) for path, digest in files.items()]

    def _unchanged(self, read: Digests) -> Iterator[tuple[str, int]]:
        """Yields what native code may have read. A pattern is left out if Python opened the file it meant."""
        seen = {os.path.abspath(each) for each in read if not each.endswith(os.sep)} | self._made
        for path, (digest, is_fresh) in self._reached.items():
            start, star, end = os.path.abspath(path).partition("*")
            if star and any(each.startswith(start) and each.endswith(end) for each in seen - self._named):
                continue
            if is_fresh and file_digest(path) != digest:  # it is an output
                if scan := self.reader.scans.get(path):
                    self.reader.scans[path] = None, scan[1]
            elif digest is not None and self._counts(path):
                yield path, digest

    def _counts(self, path: str) -> bool:
        whole, name = os.path.abspath(path), os.path.basename(path)
        if whole in self._made or is_installed(whole) or whole.startswith(_OF_THE_SYSTEM):
            return False
        if is_secret_name(name) or name.lower().partition(".")[0] in ("api_key", "token", "credentials"):
            return False
        return not any(fnmatch(whole, f"*{os.sep}{each}") or whole == each for each in self.reader.ignores)


def call_files(program: int, node: int, is_needed: bool) -> CallFiles | None:
    """The engine calls this when a call first touches a file, or may rest on one that it does not touch."""
    reader = _readers.get((program, node))
    return CallFiles(reader) if reader and (is_needed or reader.is_watched) else None


def current_file(
    path: str, noted: str, folder: str, salts: Iterable[str], searched: Digests
) -> tuple[str, int] | None:
    """Returns where a file that a step noted is now, and its digest. None if it has changed.

    `searched` keeps the digests of patterns, so that a batch searches a folder once and not for each key.
    """
    if path.startswith(_IN_THE_PROJECT):
        path = os.path.join(folder, path[len(_IN_THE_PROJECT) :])
    digest = searched.get(path) or file_digest(path)
    if "*" in path:
        searched[path] = digest
    return (path, digest) if any(_salted(salt, digest) == noted for salt in salts) else None


def describe_file(path: str) -> str:
    """Returns what a message calls a path that a record has noted."""
    path = path.removeprefix(_IN_THE_PROJECT) or os.curdir + os.sep
    if path.endswith(os.sep):
        return f"the names in the folder {path}"
    return f"a file that matches {path}" if "*" in path else f"the file {path}"


def _as_noted(path: str, project: str) -> str:
    """Returns a path as a record keeps it. One that is not Unicode will always count as changed."""
    path = _IN_THE_PROJECT + path[len(project) :] if path.startswith(project) else path
    return path.encode(errors="backslashreplace").decode()


def _salted(salt: str, digest: int) -> str:
    return f"{buffer_digest(f'{salt} {digest}'.encode()) % 2**64:x}"


def _keep(files: Digests, more: Digests) -> None:
    for path, digest in more.items():
        if len(files) < MOST_FILES or path in files:
            files[path] = digest
        elif (folder := os.path.join(os.path.dirname(path), "*")) not in files:
            files[folder] = file_digest(folder)


@cache
def _listen() -> None:
    listen_for_files(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    target = arguments[event == "os.rename"]
    if not isinstance(target, str | bytes | os.PathLike | None):  # a file descriptor
        return
    calls = current_calls()
    if not calls and (not _on_threads or threading.get_ident() == threading.main_thread().ident):
        return
    frames = [frame for frame, _ in walk_stack(sys._getframe(1))]
    path, flags = os.fsdecode(target or os.curdir), arguments[2] if event == "open" else 0
    if _is_for_a_library(path, frames):
        return
    with suppress(ValueError):  # a module that is loaded by its path counts by its source
        path = source_from_cache(path) if path.endswith(".pyc") else path
    with suppress(OSError):  # the working directory is gone, which the caller will hear of
        for files in filter(None, [call.files() for call in calls] or list(_on_threads)):
            if event == "os.rename" or flags & _WRITING:
                files.write(path)
            elif flags & os.O_RDWR:
                files.reach(path)
            elif event == "open":
                files.read(path, frames)
            else:  # the names in a folder may be handed to a native reader
                files.read(os.path.join(path, ""), frames)
                files.search(os.path.join(path, "*"), [], is_computed=True)


def _is_for_a_library(path: str, frames: list[FrameType]) -> bool:
    """Returns whether a file is opened for an import, a traceback, a log, or a library's own settings."""
    for frame in frames:
        file, module = frame.f_code.co_filename, str(frame.f_globals.get("__name__"))
        if module.startswith("loopledger.") or not (is_installed(file) or file.startswith("<frozen")):
            break
        if not _HOUSEKEEPING.isdisjoint((module, frame.f_code.co_name)):
            return True
        if "-packages" in file and path.startswith(_OF_LIBRARIES):
            return True
    return False
