"""Where a definition came from, and its plain data.

PyYAML takes longer to import than all of this package, so the modules that use it wait until they are needed.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from .._errors import DefinitionError
from .limits import MAX_BYTES, MAX_NODES, TOO_BIG, TOO_BIG_FIX
from .mistakes import Locate, Mistake, Unreadable
from .model import Location

_USUAL_BYTES = 64 * 1024


class Source:
    """The constructors raise DefinitionError if there is no data; lesser `mistakes` wait for `Faults`."""

    def __init__(self, data: Any, mistakes: list[Mistake], file: str | None, text: str | None) -> None:
        if _node_count(data) > MAX_NODES:
            message = f"the workflow has more nodes than the limit of {MAX_NODES:,}"
            raise _refusal(file, message, "repeat work with a loop or an `iterator`")
        self.data = data
        self.mistakes = mistakes
        self.file = file
        self.directory = os.path.dirname(os.path.abspath(file or "-"))  # where its children and scripts are
        self.text = text
        self.is_stored = False
        self.at: Location = ()  # of `data` in the text
        self.locate: Locate | None = None  # finds the line of Python that wrote a part of `data`
        self._redacted: str | None = None

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Source:
        file = os.fsdecode(path)
        if "\n" in file:
            raise _refusal(None, "this is a text, not a file's path", "pass a workflow's text to `loads`")
        try:
            with open(file, "rb") as stream:
                content = stream.read(_USUAL_BYTES)  # `read` allocates all that it is asked for
                if len(content) == _USUAL_BYTES:
                    content += stream.read(MAX_BYTES + 1 - _USUAL_BYTES)
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", error)
            raise _refusal(file, f"the file can't be read: {reason}", "check the path") from error
        return cls.from_text(content, file)

    @classmethod
    def from_text(cls, text: str | bytes, file: str | None = None) -> Source:
        if not isinstance(text, str | bytes):
            fix = "pass a path to `load`, and a mapping to `Workflow`"
            raise _refusal(file, f"a workflow's text must be a str, not {type(text).__name__}", fix)
        content = text.encode(errors="surrogatepass") if isinstance(text, str) else text
        if len(content) > MAX_BYTES:
            raise _refusal(file, TOO_BIG, TOO_BIG_FIX)
        from .from_yaml import FAILURES, decoded, read_yaml

        try:
            text = decoded(content)
            return cls(*read_yaml(text, len(content)), file, text)
        except FAILURES as error:
            from .syntax_errors import refusal_of

            failure = refusal_of(error, file, content, str(text))
        # Outside the handler: the error that it replaces may hold a secret of the text.
        raise failure

    @classmethod
    def from_store(cls, text: str, file: str | None = None) -> Source:
        """The definition that a stored run began with, which nobody can mend."""
        source = cls.from_text(text, file)
        source.is_stored = True
        return source

    @classmethod
    def from_mapping(cls, mapping: Mapping[str, Any], locate: Locate | None = None) -> Source:
        if not isinstance(mapping, Mapping):
            fix = "pass a path to `load`, and a workflow's text to `loads`"
            raise _refusal(None, f"a workflow must be a mapping, not {type(mapping).__name__}", fix)
        from .from_python import read_python

        try:
            source = cls(*read_python(mapping), None, None)
        except Unreadable as error:
            raise error_for(error.mistake, None, locate) from None
        source.locate = locate
        return source

    def child(self, id: str) -> Source:
        """An entry of its `workflows`."""
        child = Source(self.data["workflows"][id], [], self.file, self.text)
        child.at, child.locate, child.is_stored = ("workflows", id), self.locate, self.is_stored
        return child

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"locate": None}

    def to_yaml(self) -> str:
        from .to_yaml import to_yaml

        return to_yaml(self.data)

    def redacted_text(self) -> str:
        """This workflow as YAML, less its secrets."""
        if self._redacted is None:
            from .redaction import redact

            self._redacted = redact(self.to_yaml() if self.text is None else self.text)
        return self._redacted


def _node_count(data: Any) -> int:
    files = [data, *_entries(data, "workflows")]
    graphs = [*files, *(graph for file in files for graph in _entries(file, "subgraphs"))]
    return sum(len(g["nodes"]) for g in graphs if isinstance(g, dict) and isinstance(g.get("nodes"), list))


def _entries(data: Any, section: str) -> list[Any]:
    entries = data.get(section) if isinstance(data, dict) else None
    return [*entries.values()] if isinstance(entries, dict) else []


def _refusal(file: str | None, message: str, suggestion: str) -> DefinitionError:
    return error_for(Mistake(message, suggestion), file)


def error_for(mistake: Mistake, file: str | None, locate: Locate | None = None) -> DefinitionError:
    from .report import report

    return report([mistake], file, None, locate)
