"""Words for messages: quoted names, lists, kinds of value, and spelling suggestions."""

from __future__ import annotations

import heapq
import re
from collections.abc import Iterable
from unicodedata import normalize

from .model import Location

_LONGEST_QUOTE = 80
_MOST_COMPARED = 200
_KINDS = (
    (bool, "true or false"),
    (int | float, "a number"),
    (str, "text"),
    (list, "a list"),
    (dict, "a mapping"),
    (type(None), "null"),
)
# How advice about a file is said to the author of a `Graph`: patterns and their replacements, in order.
_IN_PYTHON = {
    r"it under `(template|provider|mcp_server|subgraph|node)s`": r"it with `graph.\1(...)`",
    r"pass `executors=\{.*": "give `node` the function itself, or pass `executors=` to `build`",
    r"add `([^`]+): \.\.\.` under `config.variables`": r"call `.takes(\1=...)` on the node",
    r"add a node: `-.*": "add one with `graph.node(function)`",
    r"add it to `executors` or `subgraphs`": "list the function or the `Graph` itself in `tools`",
    r"(`schemas=[^`]*`) to `load`": r"\1 to `build`",
    r"add a `template`": "add a `user_prompt`",
    r"a `condition`": "a `when`",
    r"a binding that may find nothing takes a `default`": "for a path that may find nothing, use `first`",
    r"if it is text, write `\{value: \.\.\.\}`": "if it is text, pass it without `graph.path`",
    r"write `true` or `false`": "write `True` or `False`",
    r"start each item with `- `": "write `[...]`",
    r"write `name: value` entries.*": "write `{...}`",
    r"move it under `error_handling`": "pass it as an option of the node",
    r"add `item_var: (\S+)`, or bind .*": r'pass `item_var="\1"`, or call `.takes(\1=...)` on the node',
    r"put it first in `nodes`": "make that node first",
    r"`\{from: [^`]*, default: \.\.\.\}`": "`first(..., default=...)`",
    r"`(\w+): true`": r"`\1=True`",
    r"`(\w+): \.\.\.`": r"`\1`",
}


def advice_in_python(advice: str) -> str:
    """Rewrites advice that is given in the file's syntax, for a workflow that a `Graph` wrote."""
    for pattern, replacement in _IN_PYTHON.items():
        advice = re.sub(pattern, replacement, advice)
    return advice


def quote(text: str) -> str:
    """Puts `text` in backticks: short, on one line, and harmless to a terminal."""
    short = text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "..."
    return f"`{short if short.isprintable() else repr(short)[1:-1]}`"


def listed(words: Iterable[str], conjunction: str = "or") -> str:
    *others, last = map(quote, words)
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def kind_of(value: object) -> str:
    """Names a value's kind. Messages show that and not the value, which may be a secret."""
    for kind, name in _KINDS:
        if isinstance(value, kind):
            return name
    return f"a Python {type(value).__name__}"


def name_of(at: Location) -> str:
    """Names the value at `at` for a message."""
    if not at:
        return "the workflow"
    return quote(at[-1]) if isinstance(at[-1], str) else f"an item of {name_of(at[:-1])}"


def did_you_mean(word: str, choices: Iterable[str]) -> str | None:
    """Suggests the choice that `word` is most likely a misspelling of, if there is one."""
    if not choices or len(word) > _LONGEST_QUOTE:
        return None
    import difflib  # a workflow with no faults is spared its import

    word = normalize("NFKC", word).casefold()
    spellings = {normalize("NFKC", choice).casefold(): choice for choice in choices}
    # difflib is too slow for the ids of a large graph, so it sees those that share most letter pairs.
    pairs = [word[i : i + 2] for i in range(len(word) - 1)]
    likely = heapq.nlargest(
        _MOST_COMPARED,
        spellings,
        key=lambda choice: sum(map(choice.__contains__, pairs)) - abs(len(choice) - len(word)),
    )
    closest = difflib.get_close_matches(word, likely, n=1, cutoff=0.65)
    return f"did you mean {quote(spellings[closest[0]])}?" if closest else None


def misspelling_of(name: str, others: Iterable[str]) -> str | None:
    """Finds a misspelling of `name` in `others`. Related names, like `llm2` or `openai_eu`, don't count."""
    import difflib

    meant = _bare(name)
    for other in others:
        written = _bare(other)
        if written == meant:
            return other
        stem = min(len(meant), len(written)) - 1
        may_be_misspelt = abs(len(meant) - len(written)) <= 1 and meant[:stem] != written[:stem]
        if may_be_misspelt and difflib.SequenceMatcher(None, meant, written).ratio() >= 0.8:
            return other
    return None


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name[:_LONGEST_QUOTE]).casefold()
