# VGG-16 at four radii, over three seeds: 12 tasks, each for a GPU.
jobs:
  - job: attack
    config: cifar10
    grid:
      radius: [0.05, 0.1, 0.15, 0.25]
      seed: [0, 1, 2]
