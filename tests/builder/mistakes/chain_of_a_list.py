from loopledger import Graph

graph = Graph("review")
graph.chain([graph.start(), graph.response()])
