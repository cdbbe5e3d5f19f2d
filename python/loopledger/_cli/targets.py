"""`module:name` in place of a file: a `Graph` or a `Workflow` in Python, or a function that returns one."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._definition import Source, did_you_mean
from .._errors import InputError, LoopledgerError
from .._workflow import Workflow
from .modules import import_one
from .output import user_traceback


def module_of(target: str) -> str | None:
    """None if it is a file's path."""
    module, _, name = target.rpartition(":")
    is_module = module.endswith(".py") or all(part.isidentifier() for part in module.split("."))
    return module if is_module and name.isidentifier() and not Path(target).is_file() else None


def read_target(target: str, directory: Path) -> tuple[Source, dict[str, Any]]:
    """With the options of `load` that it comes with."""
    spec = module_of(target)
    if spec is None:
        return Source.from_file(directory / target), {}
    from .._builder import Graph

    module, name = import_one(spec, directory, spec), target.rpartition(":")[2]
    if not hasattr(module, name):
        fitting = [key for key, value in vars(module).items() if isinstance(value, Graph | Workflow)]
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
    if not isinstance(found, Graph | Workflow):
        raise InputError(f"{target} gives a {type(found).__name__}, not a `Graph` or a `Workflow`")
    return found._to_load()


def laid_over(own: Mapping[str, Any] | None, given: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """The command line's providers or servers, with the rest of the settings that Python gave them."""
    merged = dict(own or {})
    for id, settings in given.items():
        earlier = merged.get(id)
        # A key that was meant for another place stays behind.
        kept = earlier.items() if isinstance(earlier, Mapping) else ()
        merged[id] = {
            key: each for key, each in kept if key not in ("api_key", "auth", "url", "args")
        } | dict(settings)
    return merged
