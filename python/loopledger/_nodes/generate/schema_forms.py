"""Chooses among the forms of `output_schema`: a list of fields, a JSON Schema, or the name of a class."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..._definition import did_you_mean
from . import schema_fields

if TYPE_CHECKING:
    from ..._compile import NodeSetup
    from ..._definition import Location
    from .output_schema import OutputSchema


def build_schema(
    setup: NodeSetup, written: Any, keys: Location, template_at: Location | None
) -> OutputSchema | None:
    def fault(message: str, place: Location = keys, suggestion: str | None = None) -> None:
        at = None if template_at is None else (*template_at, *place)
        setup.fault(message, *place, suggestion=suggestion, at=at)

    if not written:
        return None
    if isinstance(written, list):
        return schema_fields.build(written, keys, fault)
    from . import schema_objects  # slow to import

    if isinstance(written, str):
        if written not in setup.schemas:
            fix = (
                did_you_mean(written, setup.schemas) or f"pass `schemas={{{written!r}: YourClass}}` to `load`"
            )
            fault(f"there is no schema `{written}`", keys, fix)
            return None
        setup.depends_on(f"the schema `{written}`", setup.schemas[written])
        written = setup.schemas[written]
    try:
        return schema_objects.build(written, setup._classes)
    except ValueError as error:
        fault(f"this `output_schema` can't be used: {error}")
        return None
