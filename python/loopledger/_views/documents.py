"""Builds HTML documents that load nothing: their scripts, styles and data are all inside them."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Sequence
from importlib.resources import files
from string import Template
from typing import Any

_COMMON_SCRIPTS = ("common/format.js", "common/values.js", "common/changes.js", "common/fields.js")


def document(*assets: str, data: Any = None, value_pages: Sequence[str] = (), allows: str = "") -> str:
    """Returns a document made of these `.html`, `.css` and `.js` files of `_views`, and the common ones.

    The scripts share one scope, in which `pageData()` gives `data`. `allows` is added to the policy.
    """
    return Template(_read("common/document.html")).substitute(
        policy=policy_for(*assets) + allows,
        style=_style(assets),
        body=_joined(assets, ".html"),
        data=json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"),
        script=_script(assets),
        pages="\n".join(f'<script type="text/plain" class="values">{page}</script>' for page in value_pages),
    )


def policy_for(*assets: str) -> str:
    """Returns a content security policy that allows only these scripts and styles."""
    return (
        f"default-src 'none'; script-src {_digest(_script(assets))}; style-src {_digest(_style(assets))}; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )


def _script(assets: Sequence[str]) -> str:
    return '"use strict"; {\n' + _joined([*_COMMON_SCRIPTS, *assets], ".js") + "}"


def _style(assets: Sequence[str]) -> str:
    return _joined(["common/base.css", *assets], ".css")


def _joined(assets: Sequence[str], suffix: str) -> str:
    return "\n".join(_read(name) for name in assets if name.endswith(suffix))


def _read(name: str) -> str:
    return files("loopledger._views").joinpath(name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
