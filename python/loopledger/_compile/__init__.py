"""From a checked definition to the programs that the extension runs."""

from .compiled import Compiled
from .compiler import bindings_plan, compile_workflow
from .options import LoadOptions, Options

__all__ = ["Compiled", "LoadOptions", "Options", "bindings_plan", "compile_workflow"]
