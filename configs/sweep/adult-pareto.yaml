# Three searches for private logistic regression on Adult, over three seeds: 9 tasks.
jobs:
  - job: pareto
    config: adult-logreg
    grid:
      search: [exact, hvpoi, random]
      seed: [0, 1, 2]
