# LeNet, trained at a wider radius than it is attacked at. About ten minutes on two cores.
data: mnist
model: lenet
radius: 1.8
attack_radius: 1
pretrain:
  epochs: 6
robust:
  steps: 2600
  lr: 0.008
flow:
  field: mlp
  solver: euler
  gated: false
  steps: 500
evaluation:
  samples: 1000
