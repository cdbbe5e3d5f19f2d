"""How a run was started. It is stored with the run, so that `resume` needs nothing but the run's id."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from .._definition import Source
from .._errors import DefinitionError, InputError
from .._results import RunHeader
from .._workflow import Workflow
from .modules import declared_in, executors_in, import_all, import_one, names_a_file
from .storage import DEFAULT
from .targets import laid_over, module_of, read_target

if TYPE_CHECKING:
    from .._stores import StoredRun


class Launch(NamedTuple):
    file: str | None
    modules: tuple[str, ...]
    providers: dict[str, str | None]  # None stands for a URL that was not stored
    directory: Path = Path()  # what `file` and `modules` are relative to
    beside_store: bool = False  # `directory` holds the default store, and may move together with it
    mcp: Mapping[str, str | None] = {}  # commands, which are never stored: a store runs no program either

    @property
    def module(self) -> str | None:
        """Of a `file` that is `module:name`."""
        return None if self.file is None else module_of(self.file)

    @property
    def path(self) -> Path | None:
        if self.file is None:
            return None
        return Path(self.file) if self.module else self.directory / self.file

    def changed(
        self,
        file: str | None,
        modules: tuple[str, ...],
        providers: dict[str, str | None],
        mcp: Mapping[str, str],
    ) -> Launch:
        """With what `resume` was given, whose paths start from the working directory."""
        moved = not self.directory.exists() or not self.directory.samefile(os.curdir)
        place = os.path.abspath if moved else str
        if modules:
            self = self._replace(
                modules=tuple(place(spec) if names_a_file(spec) else spec for spec in modules)
            )
        return self._replace(
            file=(place(file) if names_a_file(module_of(file) or "/") else file) if file else self.file,
            providers=self.providers | providers,
            mcp={**self.mcp, **mcp},
        )

    def import_modules(self) -> dict[str, ModuleType]:
        """All that hold executors, by how they were named."""
        own = {spec: import_one(spec, self.directory, spec) for spec in filter(None, [self.module])}
        return own | dict(zip(self.modules, import_all(self.modules, self.directory), strict=True))

    def load(self, text: str | None = None) -> Workflow:
        """The workflow in the file, or the stored one in `text` as if it were in the file."""
        for name, url in self.providers.items():
            if url is None:
                raise InputError(
                    f"the URL of provider `{name}` may have held a secret, so it was not stored; "
                    f"give it again with --provider {name}=URL"
                )
        source, options = self._read(text)
        providers = {name: {"base_url": url} for name, url in self.providers.items()}
        servers = {name: {"command": _words(name, command)} for name, command in self.mcp.items()}
        modules = import_all(self.modules, self.directory)
        options |= {
            "executors": options.get("executors", {}) | executors_in(modules),
            "codecs": declared_in(modules, "codecs", options),
            "schemas": declared_in(modules, "schemas", options),
            "providers": laid_over(options.get("providers"), providers),
            "mcp_servers": laid_over(options.get("mcp_servers"), servers),
        }
        try:
            workflow = Workflow(source, **options)
        except DefinitionError as error:
            if not self.modules and "no executor" in str(error) and "-x" not in str(error):
                error.add_note("Name the Python file that has the executors, as in: -x steps.py")
            raise
        workflow._launch = self._to_json()
        return workflow

    def _read(self, text: str | None) -> tuple[Source, dict[str, Any]]:
        if text is not None and not self.module:
            return Source.from_store(text, None if self.path is None else str(self.path)), {}
        source, options = read_target(str(self.file), self.directory)
        if text is None:
            return source, options
        stored = Source.from_store(text, source.file)
        stored.directory = source.directory
        return stored, options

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
    """Credentials travel in a URL's user part, query or fragment."""
    return None if url is None or any(mark in url for mark in "@?#") else url
