# Every table and figure of the FlowDRO paper, over three seeds: 12 tasks. CIFAR-10 needs a GPU.
jobs:
  - name: table-1-figures-1-A.1
    job: attack
    config: cifar10-paper
  - name: figure-2
    job: privatize
    config: missing-digit-paper
  - name: figure-A.2
    job: attack
    config: mnist-paper
  - name: figure-A.3
    job: privatize
    config: mnist-paper
grid:
  seed: [0, 1, 2]
