"""A workflow's data as it was read from a file, a text or a mapping, and the faults that are found in it."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from typing import Any

from .._errors import DefinitionError
from .mappings import read_python
from .model import MAX_BYTES, MAX_NODES, TOO_BIG, TOO_BIG_FIX, Locate, Location, Mistake, Unreadable
from .report import refusal_of, report
from .secrets import redact
from .wording import advice_in_python
from .yaml_codec import FAILURES, decoded, read_yaml, to_yaml

_USUAL_BYTES = 64 * 1024


class Source:
    """A workflow's unchecked data, and where it came from.

    The constructors raise DefinitionError if there is no data. Lesser `mistakes` are reported by `Faults`.
    """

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
        self.is_graph = False  # a `Graph` wrote it, so advice is given in Python
        self.at: Location = ()  # of `data` in the text
        self.locate: Locate | None = None  # finds the line of Python that wrote a part of `data`
        self.launch: Mapping[str, Any] | None = None  # how the command line found it, for a run's header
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
        try:
            text = decoded(content)
            return cls(*read_yaml(text, len(content)), file, text)
        except FAILURES as error:
            failure = refusal_of(error, file, content, str(text))
        # Outside the handler: the error that it replaces may hold a secret of the text.
        raise failure

    @classmethod
    def from_store(cls, text: str, file: str | None = None) -> Source:
        """Reads a stored run's definition. Nobody can mend that, so its ignored settings are no faults."""
        source = cls.from_text(text, file)
        source.is_stored = True
        return source

    @classmethod
    def from_mapping(cls, mapping: Mapping[str, Any], locate: Locate | None = None) -> Source:
        if not isinstance(mapping, Mapping):
            fix = "pass a path to `load`, and a workflow's text to `loads`"
            raise _refusal(None, f"a workflow must be a mapping, not {type(mapping).__name__}", fix)
        try:
            source = cls(*read_python(mapping), None, None)
        except Unreadable as error:
            raise error_for(error.mistake, None, locate) from None
        source.locate, source.is_graph = locate, locate is not None
        return source

    def child(self, id: str) -> Source:
        """Returns the source of the child workflow `id`, which is written under `workflows`."""
        child = Source(self.data["workflows"][id], [], self.file, self.text)
        child.at, child.locate = ("workflows", id), self.locate
        child.is_stored, child.is_graph = self.is_stored, self.is_graph
        return child

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"locate": None}

    def to_yaml(self) -> str:
        return to_yaml(self.data)

    def redacted_text(self) -> str:
        """Returns the workflow as YAML, without its secrets."""
        if self._redacted is None:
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
    return report([mistake], file, None, locate)


class Faults:
    """Collects a definition's faults, so that one error can tell of them all."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._mistakes = list(source.mistakes)

    def __len__(self) -> int:
        return len(self._mistakes)

    def add(
        self,
        at: Location,
        message: str,
        *,
        suggestion: str | None = None,
        mark: str | int | None = None,
        on_key: bool = False,
        near: tuple[str, Collection[str]] | None = None,
    ) -> None:
        """Notes a fault of the value at `at`, or with `on_key` of its key.

        `mark` is the piece of the value to underline, or an offset in it. `near` is a word and what it may
        be a misspelling of: a match replaces `suggestion`, and is looked for only if the fault is shown.
        For a definition that a `Graph` wrote, `suggestion` is put into Python.
        """
        if suggestion and self._source.is_graph:
            suggestion = advice_in_python(suggestion)
        self._mistakes.append(Mistake(message, suggestion, self._source.at + at, None, mark, on_key, near))

    def add_ignored(self, at: Location, message: str, suggestion: str, **details: Any) -> None:
        """Notes a setting that would have no effect. That never keeps a stored run from being opened."""
        if not self._source.is_stored:
            self.add(at, message, suggestion=suggestion, **details)

    def raise_if_any(self) -> None:
        if self._mistakes:
            raise report(self._mistakes, self._source.file, self._source.text, self._source.locate)
