from loopledger import Graph

from .steps import critique, revise

graph = Graph("review")
review, draft = graph.node(critique), graph.node(revise)
draft.takes(text="a draft")
review.takes(text=draft.out.text)
graph.edge(draft, review)
graph.edge(review, draft, when=review.out.score < 8, max_iterations=3)
