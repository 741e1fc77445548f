# The mean of nine digits is released, and the tenth is the secret.
data: missing-digit
model: mlp
radius: [0.5, 1, 2]
pretrain:
  epochs: 0.5
  batch_size: 256
flow:
  field: mlp
  width: 128
  gated: false
  solver: euler
  steps: 300
minmax:
  substeps: 1
