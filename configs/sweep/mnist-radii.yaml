# Both objectives against LeNet at four radii, over three seeds: 24 tasks.
jobs:
  - job: attack
    config: mnist
    grid:
      objective: [risk, error]
      radius: [0.5, 1, 1.5, 2]
      seed: [0, 1, 2]
