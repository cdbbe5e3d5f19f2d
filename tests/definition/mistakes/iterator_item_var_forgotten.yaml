nodes:
  - {id: each, type: iterator, config: {items: input.items, subgraph: one}}
subgraphs:
  one:
    nodes:
      - {id: step, type: halve, config: {variables: {n: {from: input.n, default: 0}}}}
