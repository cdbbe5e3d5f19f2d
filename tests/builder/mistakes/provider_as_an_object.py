from loopledger import Graph
from loopledger.testing import Scripted

graph = Graph("ask")
graph.generate("say", provider=Scripted(["Hello"]), model="m", user_prompt="Say hello")
