# The digit is the secret. No mechanism hides it from a retrained adversary at these radii.
data: mnist
model: lenet
radius: [0.5, 1, 2]
objective: error
pretrain:
  epochs: 6
flow:
  field: mlp
  width: 128
  solver: euler
  steps: 600
minmax:
  substeps: 1
panel:
  samples: 55000
  steps: 600
