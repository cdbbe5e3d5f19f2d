"""The steps that generated workflows are made of. Every library calls these same functions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypedDict

PARAGRAPH = "The parcel left the depot on Tuesday, and the customer has asked twice where it is. " * 12
LABELS = ("billing", "delivery", "other")
INPUT = {
    "question": "Where is my order? It was due last week.",
    "budget": 12,
    "tags": ["orders", "late", "priority"],
    "customer": {"id": 4711, "name": "Ada", "address": {"city": "Leeds", "country": "GB"}},
}
INPUT_TYPES = {"question": "text", "budget": "number", "tags": "texts", "customer": "customer"}


@dataclass
class Ticket:
    title: str
    priority: int
    open: bool
    labels: list[str]


class Totals(TypedDict):
    total: int
    mean: float


def count(n):
    return {"n": n % 1000 + 1}


def measure(text: str) -> int:
    return len(text)


def add_up(a: int, b: int) -> Totals:
    return {"total": (a + b) % 1000, "mean": (a + b) / 2}


def clean(text):
    return {"text": text[:120].strip().lower()}


def draft(text: str, n: int):
    return {"text": f"{text[:40]} {n}: {PARAGRAPH[: 200 + n * 37 % 800]}", "tokens": 50 + n % 200}


def split(text):
    return {"parts": [text[start : start + 30] for start in range(0, 60 + len(text) % 5 * 30, 30)]}


def search(text):
    size = len(text)
    hits = [{"id": size + n, "title": text[n : n + 24], "score": 1 / (n + 1)} for n in range(2 + size % 3)]
    return {"hits": hits, "meta": {"took": size % 50, "index": "help"}}


def rank(hits: list[dict[str, Any]], n: int):
    best = hits[n % len(hits)]
    return {"title": best["title"], "id": best["id"]}


def look_up(n):
    return {"customer": {"id": n, "name": f"customer {n}", "address": {"city": "York", "country": "GB"}}}


def greet(customer, text):
    return {"text": f"Dear {customer['name']} in {customer['address']['city']}: {text[:200]}"}


def open_ticket(text: str, n: int) -> Ticket:
    return Ticket(text[:40], n % 5, True, ["new", LABELS[n % 3]])


def escalate(ticket: Ticket) -> Ticket:
    return Ticket(ticket.title, ticket.priority + 1, ticket.priority < 4, [*ticket.labels[-2:], "escalated"])


def reword(text, ctx):
    return reword_without_ctx(text, ctx.config["tone"], ctx.execution_index)


def reword_without_ctx(text, tone, attempt):
    return {"text": f"{tone} {attempt}: {text[:160]}", "attempt": attempt + 1}


class Client:
    """Holds settings, and no state of a run."""

    shareable = True

    def __init__(self, model):
        self.model = model

    def __call__(self, text):
        return {
            "text": f"{self.model}: {text[:300]}",
            "usage": {"input": len(text) // 4, "output": 75},
            "stop": "end",
        }


ask = Client("small")


@dataclass
class Collector:
    """Holds state, so each run has its own."""

    seen: list[int] = field(default_factory=list)

    def __call__(self, text):
        self.seen.append(len(text))
        return {"count": len(self.seen), "longest": max(self.seen)}


def classify(text, n):
    return {"label": LABELS[(len(text) + n) % 3], "confidence": n % 10 / 10, "urgent": n % 2 == 0}


def merge(text):
    return {"text": text[:400], "length": len(text)}


def join(**texts):
    return {"text": " | ".join(text[:60] for text in texts.values())}


def revise(text, remarks):
    return {"text": f"{text[-150:]} ({len(remarks)})"}


def review(text, round, rounds):
    accepted = (round + 1) % rounds == 0
    return {
        "text": text,
        "round": round + 1,
        "score": 9 if accepted else len(text) % 8,
        "verdict": "accept" if accepted else "revise",
        "remark": f"round {round}: shorter, please",
    }


def summarize(texts):
    return {"text": "; ".join(text[:20] for text in texts[-5:]), "count": len(texts)}


def gather(results):
    return {"text": " ".join(result["text"][:30] for result in results), "count": len(results)}


@dataclass(frozen=True)
class Kind:
    """The types of a step's parameters, and of the paths into its outputs. The path "" is all of them."""

    takes: Mapping[str, str]
    gives: Mapping[str, str]


_TEXT, _NUMBER = {"text": "text"}, {"n": "number"}
_TICKET = {"": "ticket", "title": "text", "priority": "number"}

FREE: dict[str, Kind] = {
    "count": Kind(_NUMBER, _NUMBER),
    "measure": Kind(_TEXT, {"result": "number"}),
    "add_up": Kind({"a": "number", "b": "number"}, {"total": "number"}),
    "clean": Kind(_TEXT, _TEXT),
    "draft": Kind(_TEXT | _NUMBER, _TEXT | {"tokens": "number"}),
    "split": Kind(_TEXT, {"parts": "texts"}),
    "search": Kind(_TEXT, {"hits": "hits", "meta.took": "number"}),
    "rank": Kind({"hits": "hits"} | _NUMBER, {"title": "text", "id": "number"}),
    "look_up": Kind(_NUMBER, {"customer": "customer", "customer.name": "text"}),
    "greet": Kind({"customer": "customer"} | _TEXT, _TEXT),
    "open_ticket": Kind(_TEXT | _NUMBER, _TICKET),
    "escalate": Kind({"ticket": "ticket"}, _TICKET),
    "reword": Kind(_TEXT, _TEXT),
    "ask": Kind(_TEXT, _TEXT | {"usage.input": "number"}),
    "Collector": Kind(_TEXT, {"count": "number", "longest": "number"}),
}
"""The steps that may stand anywhere."""

KINDS = FREE | {
    "classify": Kind(_TEXT | _NUMBER, {}),
    "merge": Kind(_TEXT, _TEXT | {"length": "number"}),
    "join": Kind({}, _TEXT),
    "revise": Kind(_TEXT, _TEXT),
    "review": Kind(_TEXT, {"round": "number"}),
    "summarize": Kind({}, _TEXT | {"count": "number"}),
    "gather": Kind({}, _TEXT | {"count": "number"}),
}
EXECUTORS: dict[str, Callable[..., Any]] = {name: globals()[name] for name in KINDS}
