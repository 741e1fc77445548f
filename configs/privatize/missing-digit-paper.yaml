# The paper's figure 2: its flow for MNIST, on the means of nine digits, against noise.
data: missing-digit
model: lenet
radius: [0.5, 1, 2]
mechanisms: [dpm, gaussian, laplace]
pretrain:
  epochs: 0.2
encoder:
  kind: ae
  latent: 16
  epochs: 0.2
flow:
  blocks: 3
  field: mlp
  width: 256
  activation: softplus
  gated: false
  conditioned: false
  substeps: 3
  steps: 1200
  batch_size: 64
  lr: 0.001
