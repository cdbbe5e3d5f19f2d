"""From Python 3.14, annotations are evaluated when read, and may name what only type checkers know."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from inspect import Signature

if sys.version_info >= (3, 14):
    from annotationlib import Format, get_annotations

    _LENIENTLY: dict[str, Any] = {"annotation_format": Format.FORWARDREF}

    def annotations_of(holder: Any) -> Any:
        """All as text, if one can't be evaluated."""
        try:
            return holder.__annotations__
        except (NameError, AttributeError):
            return get_annotations(holder, format=Format.STRING)

    def forward_annotations_of(function: Any) -> Any:
        """As its signature has them: a name that is not defined is a `ForwardRef`."""
        return get_annotations(function, format=Format.FORWARDREF)

else:
    _LENIENTLY: dict[str, Any] = {}

    def annotations_of(holder: Any) -> Any:
        return holder.__annotations__

    forward_annotations_of = annotations_of


def signature_of(function: Any) -> Signature:
    import inspect

    return inspect.signature(function, **_LENIENTLY)
