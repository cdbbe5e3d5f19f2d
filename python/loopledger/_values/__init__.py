"""Takes objects apart for the ledger, and puts them together again. The extension does the usual cases.

An object is kept as its *form*, which paths and conditions see, and a *note*: its class's name, and the
details that the form lacks.
"""

from typing import TYPE_CHECKING

from .._once import imported_on_use
from .hints import (
    Dumped,
    Hint,
    Option,
    StandIn,
    annotations_of,
    classes_within,
    field_hints,
    for_pydantic,
    hints_with_stand_ins,
    is_required_key,
    resolved,
    signature_of,
)
from .names import Finder, loaded_class

# Executors with no annotations and plain values need none of these.
if TYPE_CHECKING:
    from .codecs import Codecs, borrowed
    from .fixed_fields import Access, Misread, is_blurred, is_put_under_result, misread, misread_output
    from .json_data import finite_number, readable, readable_json, schema_checker
else:
    __getattr__ = imported_on_use(
        globals(),
        codecs="Codecs borrowed",
        fixed_fields="Access Misread is_blurred is_put_under_result misread misread_output",
        json_data="finite_number readable readable_json schema_checker",
    )

__all__ = [
    "Access",
    "Codecs",
    "Dumped",
    "Finder",
    "Hint",
    "Misread",
    "Option",
    "StandIn",
    "annotations_of",
    "borrowed",
    "classes_within",
    "field_hints",
    "finite_number",
    "for_pydantic",
    "hints_with_stand_ins",
    "is_blurred",
    "is_put_under_result",
    "is_required_key",
    "loaded_class",
    "misread",
    "misread_output",
    "readable",
    "readable_json",
    "resolved",
    "schema_checker",
    "signature_of",
]
