# The best recipe for MNIST that fits in ten minutes on two cores.
data: mnist
model: lenet
radius: 1
pretrain:
  epochs: 6
flow:
  width: 512
  solver: euler
  steps: 3000
