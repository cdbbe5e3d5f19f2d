nodes:
  - {id: step, type: halve, config: {variables: {n: step.n}}}
edges:
  - {from: step, to: step, condition: step.n > 1}
