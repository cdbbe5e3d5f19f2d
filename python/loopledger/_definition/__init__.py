"""From a file, a text or a mapping to a checked `Definition`. Loading imports and runs nothing."""

from .bindings import check_condition, input_reads, parse_binding
from .fields import field_changes, whole_number, with_fields
from .file_format import CONFIGS, STRUCTURAL_CONFIGS, json_schema
from .ignored import check_nothing_is_left_out, check_unread_config
from .model import (
    COMPATIBLE_KIND,
    MAX_NESTING,
    PROVIDER_URLS,
    TOO_DEEP,
    Binding,
    Definition,
    Edge,
    ErrorHandling,
    Field,
    Graph,
    Location,
    Mistake,
    Node,
    Place,
    template_ids,
)
from .parsing import flaw_in_provider, parse
from .secrets import may_hold_a_secret, redact, without_secrets
from .source import Faults, Source, error_for
from .wording import did_you_mean, listed, misspelling_of, quote

__all__ = [
    "COMPATIBLE_KIND",
    "CONFIGS",
    "MAX_NESTING",
    "PROVIDER_URLS",
    "STRUCTURAL_CONFIGS",
    "TOO_DEEP",
    "Binding",
    "Definition",
    "Edge",
    "ErrorHandling",
    "Faults",
    "Field",
    "Graph",
    "Location",
    "Mistake",
    "Node",
    "Place",
    "Source",
    "check_condition",
    "check_nothing_is_left_out",
    "check_unread_config",
    "did_you_mean",
    "error_for",
    "field_changes",
    "flaw_in_provider",
    "input_reads",
    "json_schema",
    "listed",
    "may_hold_a_secret",
    "misspelling_of",
    "parse",
    "parse_binding",
    "quote",
    "redact",
    "template_ids",
    "whole_number",
    "with_fields",
    "without_secrets",
]
