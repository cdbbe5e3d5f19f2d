"""A mailroom that sorts documents, sums them up, and sends contracts to the lawyers. `week.py` changes it.

A stand-in plays the model, so this needs no key. It is priced as gpt-5-mini if `genai-prices` is installed.
"""

import random
from dataclasses import dataclass
from typing import Literal

from loopledger import Graph, ModelRequest, Workflow
from loopledger.testing import Scripted

KINDS = ("invoice", "contract", "letter")
SORT = "Say whether this is an invoice, a contract or a letter."
SUMMARIZE = "Sum this document up in one sentence."
SENT: list[str] = []  # stands for a mail server


@dataclass
class Document:
    id: str
    text: str
    scanned: bool


@dataclass
class Sorted:
    kind: Literal["invoice", "contract", "letter"]


def tidy(text: str) -> str:
    return " ".join(text.split())


def tell_lawyers(id: str) -> None:
    SENT.append(id)


def mailroom(sort_prompt: str = SORT, summary_prompt: str = SUMMARIZE) -> Workflow:
    graph = Graph("mailroom", input=Document)
    clean = graph.node(tidy).takes(text=graph.input.text)
    sort = graph.generate(
        "sort",
        "openai",
        model="gpt-5-mini",
        system_prompt=sort_prompt,
        user_prompt="{{text}}",
        output_schema=Sorted,
    ).takes(text=clean.out, scanned=graph.input.scanned)
    summarize = graph.generate(
        "summarize", "openai", model="gpt-5-mini", system_prompt=summary_prompt, user_prompt="{{text}}"
    ).takes(text=clean.out)
    title = graph.generate(
        "title", "openai", model="gpt-5-mini", system_prompt="Write a title.", user_prompt="{{summary}}"
    ).takes(summary=summarize.out.output)
    tell = graph.node(tell_lawyers).takes(id=graph.input.id)
    done = graph.response("done", kind=sort.out.kind, title=title.out.output, summary=summarize.out.output)
    graph.chain(clean, sort, summarize, title, done)
    graph.edge(sort, tell, when=sort.out.kind == "contract")
    return graph.build(providers={"openai": Scripted(stand_in)})


def stand_in(request: ModelRequest) -> object:
    """Misreads the zeros of a bad scan unless it is warned, and words a summary after its prompt."""
    prompt, text = (message["content"] for message in request.messages)
    if request.schema:
        word = text.split()[0].replace("0", "o") if "zero" in prompt else text.split()[0]
        return {"kind": word if word in KINDS else "letter"}
    words = text.split()
    return " ".join(random.Random(prompt + text).choices(words, k=len(words) // 4))


def documents(count: int) -> list[tuple[Document, str]]:
    """Makes up documents, each with its true kind. A quarter are scans, and some of those are bad."""
    rng, made = random.Random(0), []
    for number in range(count):
        kind, scanned = rng.choice(KINDS), rng.random() < 0.25
        words = rng.choices(
            ["the", "parties", "agree", "to", "pay", "within", "thirty", "days"], k=rng.randint(60, 300)
        )
        heading = kind.replace("o", "0") if scanned and rng.random() < 0.3 else kind
        made.append((Document(f"doc-{number}", " ".join([heading, *words]), scanned), kind))
    return made
