# DPareto's five tasks, with its search against random sampling, over five seeds: 50 tasks.
# A search has 16 random trials and 256 more, each of 10 runs. The MNIST ones need a GPU.
jobs:
  - name: adult-logreg
    job: pareto
    config: adult-logreg
  - name: adult-logreg-adam
    job: pareto
    config: adult-logreg-adam
  - name: adult-svm
    job: pareto
    config: adult-svm
  - name: mnist-mlp1
    job: pareto
    config: mnist-mlp1
  - name: mnist-mlp2
    job: pareto
    config: mnist-mlp2
set:
  budget: 272
  error.replications: 10
grid:
  search: [hvpoi, random]
  seed: [0, 1, 2, 3, 4]
