"""From a file, a text or a mapping to a checked `Definition`. Loading imports and runs nothing."""

from .bindings import check_condition, parse_binding
from .faults import Faults
from .fields import field_changes, whole_number, with_fields
from .file_format import CONFIGS, STRUCTURAL_CONFIGS, json_schema
from .limits import MAX_NESTING, TOO_DEEP
from .mistakes import Mistake, Place
from .model import Definition, Edge, Field, Graph, Location, Node
from .parsing import parse
from .providers import COMPATIBLE_KIND, PROVIDER_URLS
from .secrets import may_hold_a_secret
from .source import Source, error_for
from .wording import did_you_mean, listed, misspelling_of, quote

__all__ = [
    "COMPATIBLE_KIND",
    "CONFIGS",
    "MAX_NESTING",
    "PROVIDER_URLS",
    "STRUCTURAL_CONFIGS",
    "TOO_DEEP",
    "Definition",
    "Edge",
    "Faults",
    "Field",
    "Graph",
    "Location",
    "Mistake",
    "Node",
    "Place",
    "Source",
    "check_condition",
    "did_you_mean",
    "error_for",
    "field_changes",
    "json_schema",
    "listed",
    "may_hold_a_secret",
    "misspelling_of",
    "parse",
    "parse_binding",
    "quote",
    "whole_number",
    "with_fields",
]
