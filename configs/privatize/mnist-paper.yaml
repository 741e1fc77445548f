# The paper's figure A.3: three unconditioned blocks in a 16-dimensional latent space, against noise.
data: mnist
model: lenet
radius: [0.5, 1, 2]
mechanisms: [dpm, gaussian, laplace]
pretrain:
  epochs: 6
encoder:
  kind: ae
  latent: 16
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
panel:
  samples: 55000
  steps: 600
