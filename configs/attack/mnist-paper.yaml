# The paper's MNIST flow: three unconditioned blocks in a 16-dimensional latent space.
data: mnist
model: lenet
radius: 2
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
  epochs: 2
  batch_size: 500
  lr: 0.001
  lr_decay: false
  anneal: false
