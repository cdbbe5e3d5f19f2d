from dataclasses import dataclass

from loopledger import Graph


@dataclass
class One:
    word: str | None = None


one = Graph("one", input=One)
one.response(word=one.input.word)
graph = Graph("words")
graph.iterator(one, items=["a", "b"])
