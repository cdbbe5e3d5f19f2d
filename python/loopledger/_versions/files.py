"""Notes the files that each call reads, and checks later whether they still hold the same.

An audit hook reports each `open`. When the call ends, the engine keeps its files as memos. A digest is
salted with the executor's code, which no store has, so that a short secret in a file can't be guessed.
"""

from __future__ import annotations

import linecache
import os
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from functools import cache, cached_property
from importlib.util import source_from_cache
from inspect import currentframe
from itertools import islice, takewhile
from types import FrameType, FunctionType
from typing import Any
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary

from .._core import Program, buffer_digest, current_calls, file_digest, listen_for_files
from .bytecode import code_digest, names_in
from .origins import is_installed
from .reach import Reach
from .spelling import is_secret_name
from .tracking import Lock, Slot

Digests = dict[str, int]
"""The digests of files, by the paths that were opened."""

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
# Libraries read their own settings, credentials and caches here.
_OF_LIBRARIES = ("/etc/", os.path.expanduser("~/."))
_OPENING_FOR_THEIR_CALLER = ("pathlib", "configparser", "codecs", "os", "glob")
_IMPORTING = ("importlib._bootstrap", "_frozen_importlib")
# These search `sys.path`, and so the project's folder, for modules and packages.
_READING_CODE = ("zipimport", "importlib.metadata", "importlib_metadata", "pkg_resources")
_WRITING = os.O_WRONLY | os.O_TRUNC | os.O_EXCL
# Beyond this many files in one cache, their folders stand for them.
_MOST_KEPT = 256
_CHEAP_READING = 5_000

_readers: WeakValueDictionary[tuple[int, int], Reader] = WeakValueDictionary()
_unfinished: WeakSet[CallFiles] = WeakSet()
_in_caches: WeakKeyDictionary[FunctionType, Digests] = WeakKeyDictionary()
_with_threads: WeakSet[Reader] = WeakSet()


class Reader:
    """An executor whose files count. It serves the calls of its `nodes` until another takes its place."""

    def __init__(self, reach: Reach, ignores: Collection[str], nodes: Sequence[tuple[Program, int]]) -> None:
        self.reach, self.ignores = reach, ignores
        self._programs = {program for program, _ in nodes}
        self.folder = reach.survey.project.folder
        self.caches: dict[int, Digests] = {}
        self.data: list[Slot] = []
        # What any thread reads outside a call, if the executor may hand work to one.
        self.on_threads: CallFiles | None = None
        self.named: set[str] = set()  # the paths in its data that its code hands to a reader
        self._checks = 0
        self.follow(reach)
        _readers.update({(id(program), node): self for program, node in nodes})
        _listen()

    def follow(self, reach: Reach) -> None:
        """Takes in the caches and the data of a reach, since they may keep a file's contents."""
        cached: list[Any] = [function for slot in reach.slots for function in slot.counted.cached]
        cached += [linecache.updatecache] if reach.mentions("getline") or reach.mentions("linecache") else []
        self.caches = self.caches | {id(each.__code__): _in_caches.setdefault(each, {}) for each in cached}
        assigned = reach.survey.assigned
        slots = (each for each in reach.slots if each.can_change or each.name in assigned)
        data = [each for each in slots if not hasattr(type(each.value), "cache_clear")]
        self.data = list(dict.fromkeys(self.data + data))
        self.keepers = {id(self), *self.caches, *(id(each.value) for each in self.data)}
        if reach.uses_threads and not self.on_threads:
            self.on_threads = CallFiles(self)
            _with_threads.add(self)
        self._has_read = False
        self.named = self.named.union(self._named_paths(reach))
        if self.named or any(self._kept()):
            self.ask_about_each_call()

    def _named_paths(self, reach: Reach) -> Iterator[str]:
        """Yields the paths that go to a library's reader and to no writer. Others may be outputs."""
        definitions = self.reach.definitions + reach.definitions
        functions = [each for each in definitions if type(each) is FunctionType]
        code, own = [names_in(each.__code__) for each in functions], {each.__name__ for each in functions}
        written = {name for names in code for name in names.written}
        read = {each for names in code for each in names.paths_read if each.name not in written}
        read = {each for each in read if each.reader not in own}
        held = ((key or slot.name, path) for slot in reach.slots for key, path in slot.first.paths)
        for name, path in held:
            for each in (each for each in read if name in (each.name, f"<default {each.name}>")):
                whole = os.path.join(path, each.below) if each.below else path
                if os.path.isfile(whole) or each.is_alone:
                    yield os.path.join(whole, "*") if os.path.isdir(whole) else whole

    def ask_about_each_call(self) -> None:
        for program in self._programs:
            program.keep_files()

    @cached_property
    def salt(self) -> str:
        functions = (each for each in self.reach.definitions if type(each) is FunctionType)
        return next((code_digest(each.__code__) for each in functions), "")

    def begins_to_read(self) -> None:
        """Has the engine ask about the calls of all nodes that may find a file's contents in shared data."""
        if not self._has_read:
            self._has_read = True
            for reader in set(_readers.values()):
                if not reader.keepers.isdisjoint(self.keepers):
                    reader.ask_about_each_call()

    def kept_files(self, own: Digests) -> Digests:
        """Returns the files whose contents a call may have found in a cache, and adds its `own` to those."""
        sharing = [each for each in list(_unfinished) if not self.keepers.isdisjoint(each.reader.keepers)]
        beside = {path: digest for each in sharing for path, digest in each.found().items()}
        if own or beside:
            self._checks += 1
            for slot in self.data:
                # Large data is read again only after 1, 2, 4, 8, ... calls.
                if not slot.written and (slot.first.cost < _CHEAP_READING or self._checks.bit_count() == 1):
                    slot.settle(self.reach.survey.read, self.reach.survey.assigned, True)
        written = [entry for slot in self.data if (entry := slot.written)]
        for entry in written:
            _keep(entry.files, own)
        kept = {path: digest for files in self._kept() for path, digest in files.items()}
        kept |= self.on_threads.found() if self.on_threads else {}
        return kept | beside if written else kept

    def _kept(self) -> Iterator[Digests]:
        yield from self.caches.values()
        yield from (entry.files for slot in self.data if (entry := slot.written))


class CallFiles:
    """The files that one call has been given, has read and has written."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self._given: set[str] = set()
        self._read: Digests = {}
        self._made: set[str] = set()
        self._updated: set[str] = set()  # opened for both reading and writing

    def give(self, paths: Iterable[str | os.PathLike[str]]) -> None:
        self._given.update(map(str, paths))

    def write(self, path: str) -> None:
        self._made.add(os.path.abspath(path))

    def read(self, path: str, frames: list[FrameType], may_write: bool) -> None:
        if not self._counts(path):
            return
        if may_write:
            self._updated.add(path)
        digest = self._read.get(path) or file_digest(path)
        with Lock.current:
            if self is self.reader.on_threads:
                _keep(self._read, {path: file_digest(path)})
            else:
                self._read[path] = digest
                _unfinished.add(self)
            self.reader.begins_to_read()
            for frame in frames:
                if (
                    files := self.reader.caches.get(id(frame.f_code))
                ) is not None and path not in self._given:
                    _keep(files, {path: digest})

    def found(self) -> Digests:
        """Returns the files that the call has read without being given them, and has not made or removed."""
        return {
            path: digest
            for path, digest in self._read.copy().items()
            if path not in self._given
            and self._counts(path)
            and bool(digest) == os.path.exists(path.rstrip("*"))
            and (path not in self._updated or digest == file_digest(path))
        }

    def close(self) -> list[tuple[str, str]]:
        """Returns the path and the salted digest of each file that the call's outcome rests on."""
        reader, found = self.reader, self.found()
        given = (
            path for path in self._given | reader.named if self._counts(path) and not os.path.isdir(path)
        )
        files = {path: self._read.get(path) or file_digest(path) for path in given}
        with Lock.current:
            _unfinished.discard(self)
            files = reader.kept_files(found) | files | found
        return [(_as_noted(path, reader.folder), _salted(reader.salt, each)) for path, each in files.items()]

    def _counts(self, path: str) -> bool:
        whole, name = os.path.abspath(path), os.path.basename(path)
        if whole in self._made or is_installed(whole) or whole.startswith(_OF_THE_SYSTEM):
            return False
        if is_secret_name(name) or name.lower().partition(".")[0] in ("api_key", "token", "credentials"):
            return False
        return not any(fnmatch(whole, f"*{os.sep}{each}") or whole == each for each in self.reader.ignores)


def call_files(program: int, node: int) -> CallFiles | None:
    """The engine calls this when a call first touches a file."""
    reader = _readers.get((program, node))
    return CallFiles(reader) if reader else None


def current_file(path: str, noted: str, folder: str, salts: Iterable[str]) -> tuple[str, int] | None:
    """Returns where a file that a step noted is now, and its digest. None if it has changed."""
    if path.startswith(_IN_THE_PROJECT):
        path = os.path.join(folder, path[len(_IN_THE_PROJECT) :])
    digest = file_digest(path)
    return (path, digest) if any(_salted(salt, digest) == noted for salt in salts) else None


def _as_noted(path: str, folder: str) -> str:
    """Returns a path as a record keeps it. One that is not Unicode will always count as changed."""
    inside = folder + os.sep
    path = _IN_THE_PROJECT + path[len(inside) :] if path.startswith(inside) else path
    return path.encode(errors="backslashreplace").decode()


def _salted(salt: str, digest: int) -> str:
    return f"{buffer_digest(f'{salt} {digest}'.encode()) % 2**64:x}"


def _keep(files: Digests, more: Digests) -> None:
    for path, digest in more.items():
        folder = os.path.join(os.path.dirname(path) or os.curdir, "*")
        if len(files) < _MOST_KEPT or path in files:
            files[path] = digest
        elif folder not in files:
            files[folder] = file_digest(folder)


@cache
def _listen() -> None:
    listen_for_files(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    target = arguments[event == "os.rename"]
    if not isinstance(target, str | bytes | os.PathLike | None):  # a file descriptor
        return
    calls = current_calls()
    if not calls and (not _with_threads or threading.get_ident() == threading.main_thread().ident):
        return
    path = os.fsdecode(target or os.curdir)
    flags = arguments[2] if event == "open" else 0
    is_write = event == "os.rename" or flags & _WRITING
    frames = list(_frames(currentframe()))[1:]
    if is_write or not _is_for_a_library(path, frames):
        if not is_write:
            path = _source_of(path) if event == "open" else os.path.join(path, "")
        noting = [call.files() for call in calls] or [each.on_threads for each in list(_with_threads)]
        with suppress(OSError):  # the working directory is gone, which the caller will hear of
            for files in filter(None, noting):
                if is_write:
                    files.write(path)
                else:
                    files.read(path, frames, may_write=bool(flags & os.O_RDWR))


def _source_of(path: str) -> str:
    """A module that is loaded by its path may be read from its compiled copy, which an edit leaves alone."""
    try:
        return source_from_cache(path) if path.endswith(".pyc") else path
    except ValueError:
        return path


def _frames(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _is_importing(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith(_IMPORTING)


def _is_for_a_library(path: str, frames: list[FrameType]) -> bool:
    """Returns whether a file is opened for an import or a traceback, or holds a library's own settings."""
    modules = [str(frame.f_globals.get("__name__")) for frame in frames]
    if any(name.startswith(_READING_CODE) for name in modules[:3]):
        return True
    if "linecache" in modules[:3]:  # libraries use it to show source, and the user's code for data
        outer = (f for f, name in zip(frames, modules, strict=True) if name not in ("tokenize", "linecache"))
        return all(is_installed(str(each.f_globals.get("__file__"))) for each in islice(outer, 1))
    # A loader also reads data and modules that are asked for by their paths, which no import finds.
    loading = [frame.f_code.co_name for frame in takewhile(_is_importing, frames)]
    if loading and (loading[0] != "get_data" or "_find_and_load" in loading):
        return True
    if not loading and any(map(_is_importing, frames[:3])):  # a library's import hook
        return True
    callers = (
        f for f, name in zip(frames, modules, strict=True) if not name.startswith(_OPENING_FOR_THEIR_CALLER)
    )
    caller = next(callers, None)
    return path.startswith(_OF_LIBRARIES) and is_installed(str(caller and caller.f_globals.get("__file__")))
