"""The `transform` node: a Rhai script over the node's variables."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._compile import node_type
from .._core import Form, Script
from .._errors import LoopledgerError

if TYPE_CHECKING:
    from .._compile import NodeSetup


class ScriptError(LoopledgerError):
    """Raised when a script fails, or goes past a limit."""

    retryable = False  # it would do the same again


class ScriptExecutor(Script):
    """A compiled script, with the attributes that tell the loader how to call it."""

    shareable = True
    _loopledger_form = Form.Strict
    __signature__ = inspect.signature(lambda ctx, /, **variables: None)


@node_type
def transform(setup: NodeSetup) -> Callable[..., Any]:
    key = "script" if "script" in setup.config else "file"
    name = "the script" if key == "script" else setup.config["file"]
    source = setup.config["script"] if key == "script" else setup.transforms.get(name) or _read(setup, name)
    setup.depends_on("its `script`", source)
    try:
        return ScriptExecutor(source)
    except ValueError as error:
        setup.fault(f"{name} does not compile: {error}", key)
    return dict  # never called, since the load fails


def _read(setup: NodeSetup, name: str) -> str:
    path = setup.directory / name
    try:
        path = path if path.suffix == ".rhai" else setup.directory / f"{name}.rhai"
        return path.read_text(encoding="utf-8-sig")
    except UnicodeError:
        setup.fault(f"{path} is not UTF-8 text", "file", suggestion="save it as UTF-8")
    except (OSError, ValueError) as error:
        setup.fault(f"the script can't be read: {error}", "file")
    return ""
