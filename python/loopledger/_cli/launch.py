"""Loads the workflow that a command names, with the executors of its `-x` files."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import inspect
import os
import shlex
import sys
import zlib
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import wraps
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from .._definition import CONFIGS, Source, did_you_mean
from .._errors import DefinitionError, InputError, LoopledgerError
from .._executors import NodeType, PerRun, Pool, Roster, Shareable
from .._results import RunHeader
from .._stores import StoredRun
from .._workflow import Workflow, compiled_of
from . import options
from .options import DEFAULT, module_of
from .output import user_traceback

_DECLARATIONS = (NodeType, PerRun, Pool, Shareable)


class Launch(NamedTuple):
    """How the command line loaded a workflow. A run stores it, so that `resume` needs only the run's id."""

    file: str | None
    modules: tuple[str, ...]
    providers: dict[str, str | None]  # None stands for a URL that was not stored
    directory: Path = Path()  # what `file` and `modules` are relative to
    beside_store: bool = False  # `directory` holds the default store, and may move together with it
    mcp: Mapping[str, str | None] = {}  # commands, which are never stored: a store runs no program either

    @property
    def module(self) -> str | None:
        """The module, if `file` is `module:name`."""
        return None if self.file is None else module_of(self.file)

    @property
    def path(self) -> Path | None:
        if self.file is None:
            return None
        return Path(self.file) if self.module else self.directory / self.file

    def changed(self, given: Launch) -> Launch:
        """Returns a copy with the options of `resume`, whose paths start from the working directory."""
        file, modules = given.file, given.modules
        moved = not self.directory.exists() or not self.directory.samefile(os.curdir)
        place = os.path.abspath if moved else str
        if modules:
            self = self._replace(
                modules=tuple(place(spec) if names_a_file(spec) else spec for spec in modules)
            )
        return self._replace(
            file=(place(file) if names_a_file(module_of(file) or "/") else file) if file else self.file,
            providers=self.providers | given.providers,
            mcp={**self.mcp, **given.mcp},
        )

    def import_modules(self) -> dict[str, ModuleType]:
        """Imports every module that holds executors, and returns them by the names that they were given."""
        own = {spec: _import_one(spec, self.directory, spec) for spec in filter(None, [self.module])}
        return own | dict(zip(self.modules, import_all(self.modules, self.directory), strict=True))

    def load(self, text: str | None = None) -> Workflow:
        """Loads the workflow in the file, or the stored one in `text` as if it were in the file."""
        for name, url in self.providers.items():
            if url is None:
                raise InputError(
                    f"the URL of provider `{name}` may have held a secret, so it was not stored; "
                    f"give it again with --provider {name}=URL"
                )
        source, own = self._read(text)
        providers = {name: {"base_url": url} for name, url in self.providers.items()}
        servers = {name: {"command": _words(name, command)} for name, command in self.mcp.items()}
        modules = import_all(self.modules, self.directory)
        own |= {
            "executors": own.get("executors", {}) | executors_in(modules),
            "codecs": _declared_in(modules, "codecs", own),
            "schemas": _declared_in(modules, "schemas", own),
            "providers": _laid_over(own.get("providers"), providers),
            "mcp_servers": _laid_over(own.get("mcp_servers"), servers),
        }
        source = copy(source)  # a `Workflow` in the user's module may have it too
        source.launch = self._to_json()
        try:
            return Workflow(source, **own)
        except DefinitionError as error:
            if not self.modules and "no executor" in str(error) and "-x" not in str(error):
                error.add_note("Name the Python file that has the executors, as in: -x steps.py")
            raise

    def _read(self, text: str | None) -> tuple[Source, dict[str, Any]]:
        if text is not None and not self.module:
            return Source.from_store(text, None if self.path is None else str(self.path)), {}
        source, own = read_target(str(self.file), self.directory)
        if text is None:
            return source, own
        stored = Source.from_store(text, source.file)
        stored.directory = source.directory
        return stored, own

    def _to_json(self) -> dict[str, Any]:
        return {
            "file": self.file,
            "modules": list(self.modules),
            "providers": {name: _unless_secret(url) for name, url in self.providers.items()},
            "mcp": list(self.mcp),
            "directory": None if self.beside_store else str(self.directory.absolute()),
        }

    @classmethod
    def of(cls, stored: StoredRun, where: str | None) -> Launch:
        data = RunHeader.from_json(stored.header).launch
        if data is None:  # the run was started from Python
            return cls(None, (), {})
        beside_store = data["directory"] is None
        above_store = os.path.join(os.path.expanduser(where or DEFAULT), os.pardir, os.pardir)
        directory = Path(os.path.normpath(above_store) if beside_store else data["directory"])
        return cls(
            data["file"],
            tuple(data["modules"]),
            data["providers"],
            directory,
            beside_store,
            dict.fromkeys(data.get("mcp", ())),
        )


def launching(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options that say how a workflow is loaded. The command gets them, and FILE, as `launch`."""

    @wraps(command)
    def with_launch(
        *args: Any,
        modules: tuple[str, ...],
        providers: dict[str, str | None],
        mcp: dict[str, str],
        file: str | None = None,
        **others: Any,
    ) -> None:
        launch = Launch(file, modules, providers, beside_store=others["where"] is None, mcp=mcp)
        command(*args, launch=launch, **others)

    return options.executors(options.providers(options.mcp(with_launch)))


def _words(server: str, command: str | None) -> list[str]:
    if command is None:
        raise InputError(
            f"the command of MCP server `{server}` is not stored; give it again with --mcp {server}=COMMAND"
        )
    try:
        return (
            [word.strip('"') for word in shlex.split(command, posix=False)]
            if os.name == "nt"
            else shlex.split(command)
        )
    except ValueError as error:
        raise InputError(f"the command of MCP server `{server}` can't be read: {error}") from None


def _unless_secret(url: str | None) -> str | None:
    """Drops a URL that has a user part, a query or a fragment, since those may hold credentials."""
    return None if url is None or any(mark in url for mark in "@?#") else url


def read_target(target: str, directory: Path) -> tuple[Source, dict[str, Any]]:
    """Reads a workflow's file or `module:name`. Returns its source, and its own options for `load`."""
    spec = module_of(target)
    if spec is None:
        return Source.from_file(directory / target), {}
    from .._builder import Graph, loadable
    from .._flows import Flow

    module, name = _import_one(spec, directory, spec), target.rpartition(":")[2]
    if not hasattr(module, name):
        fitting = [key for key, value in vars(module).items() if isinstance(value, Graph | Flow | Workflow)]
        fix = did_you_mean(name, fitting) or f"its graphs and workflows are: {', '.join(fitting) or 'none'}"
        raise InputError(f"{spec} has no `{name}`; {fix}")
    found = getattr(module, name)
    if inspect.isfunction(found):
        try:
            found = found()
        except LoopledgerError:
            raise
        except Exception as error:
            raise InputError(f"{user_traceback(error)}\n{target}: it failed when it was called") from error
    if isinstance(found, Flow):
        return found.loadable()
    if not isinstance(found, Graph | Workflow):
        raise InputError(f"{target} gives a {type(found).__name__}, not a `Graph`, a flow or a `Workflow`")
    return loadable(found) if isinstance(found, Graph) else compiled_of(found).to_load()


def function_at(target: str, option: str) -> Any:
    """Imports the function that an option names as `module:function`."""
    if (spec := module_of(target)) is None:
        raise InputError(f"{option} {target}: write it as module:function, or file.py:function")
    name = target.rpartition(":")[2]
    if not callable(found := getattr(_import_one(spec, Path(), f"{option} {spec}"), name, None)):
        raise InputError(f"{option} {target}: {spec} has no function `{name}`")
    return found


def _laid_over(own: Mapping[str, Any] | None, given: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Lays the command line's providers or servers over the settings that Python gave them."""
    merged = dict(own or {})
    for id, settings in given.items():
        earlier = merged.get(id)
        # A key that was meant for another place stays behind.
        kept = earlier.items() if isinstance(earlier, Mapping) else ()
        merged[id] = {
            key: each for key, each in kept if key not in ("api_key", "auth", "url", "args")
        } | dict(settings)
    return merged


def import_all(specs: Sequence[str], directory: Path) -> list[ModuleType]:
    return [_import_one(spec, directory, f"-x {spec}") for spec in specs]


def names_a_file(spec: str) -> bool:
    return spec.endswith(".py") or "/" in spec or os.sep in spec


def _import_one(spec: str, directory: Path, given: str) -> ModuleType:
    """Imports a file or a module of executors. Messages call it `given`."""
    is_file = names_a_file(spec)
    path = (directory / spec).absolute()
    if is_file and not path.is_file():
        raise InputError(f"{given}: there is no such file")
    _make_importable(str(path.parent if is_file else directory.absolute()))
    try:
        return _import_file(path) if is_file else importlib.import_module(spec)
    except (Exception, SystemExit) as error:
        if isinstance(error, DefinitionError) and error.line:
            raise
        if isinstance(error, ModuleNotFoundError) and f"{spec}.".startswith(f"{error.name}."):
            raise InputError(f"{given}: there is no such module; a file's name ends in .py") from None
        raise InputError(f"{user_traceback(error)}\n{given}: it could not be imported") from error


def _make_importable(folder: str) -> None:
    """Puts `folder` on the path before installed packages, but after Python's own, such as `queue`."""
    if folder not in sys.path:
        installed = (place for place, entry in enumerate(sys.path) if entry.endswith("-packages"))
        sys.path.insert(next(installed, len(sys.path)), folder)


def _import_file(path: Path) -> ModuleType:
    """Imports a file under its own name if that is free, so that its neighbours get the same module."""
    name = path.stem
    found = importlib.util.find_spec(name) if name.isidentifier() and name != "__main__" else None
    if found and found.origin and os.path.realpath(found.origin) == os.path.realpath(path):
        return importlib.import_module(name)
    name = f"loopledger_executors_{zlib.crc32(os.fsencode(path)):08x}"
    if name not in sys.modules:
        loader = importlib.machinery.SourceFileLoader(name, str(path))
        spec = importlib.util.spec_from_file_location(name, path, loader=loader)
        assert spec is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        loader.exec_module(sys.modules[name])
    return sys.modules[name]


def executors_in(modules: Sequence[ModuleType]) -> dict[str, Any]:
    """Collects the executors of `modules`, of which a later one wins.

    A name that a module merely imports gives way to any other, and to built-in types.
    """
    own: dict[str, Any] = {}
    imported: dict[str, Any] = {}
    for module in modules:
        declared = getattr(module, "executors", None)
        if isinstance(declared, Mapping | list | tuple):
            own.update(Roster(declared, None).registered)
            continue
        for name, value in vars(module).items():
            if name.startswith("_") or not (callable(value) or isinstance(value, _DECLARATIONS)):
                continue
            is_definition = inspect.isfunction(value) or inspect.isclass(value)
            if not is_definition or value.__module__ == module.__name__:
                own[name] = value
            elif name not in CONFIGS:
                imported[name] = value
    return imported | own


def _declared_in(modules: Sequence[ModuleType], name: str, own: Mapping[str, Any]) -> dict[Any, Any] | None:
    """Merges the option `name` of `load` with the modules' mappings of that name."""
    declared = (own.get(name), *(getattr(module, name, None) for module in modules))
    return {
        key: value for each in declared if isinstance(each, Mapping) for key, value in each.items()
    } or None
