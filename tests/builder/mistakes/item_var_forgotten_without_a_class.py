from loopledger import Graph, first

one = Graph("one")
one.response(word=first(one.input.word, default=""))
graph = Graph("words")
graph.iterator(one, items=["a", "b"])
