# A 784-1000-10 network on MNIST by DP-SGD, over DPareto's ranges. It is meant for a GPU.
data: mnist
loss: cross-entropy
space:
  epochs: {low: 1, high: 400, integer: true, log: true}
  lot_size: {low: 16, high: 4000, integer: true, log: true}
  learning_rate: {low: 1.0e-3, high: 0.5, log: true}
  clip: {low: 0.1, high: 12, log: true}
  noise_multiplier: {low: 0.1, high: 16, log: true}
  optimizer: sgd
  hidden: [[1000]]
privacy:
  delta: 1.0e-5
  max_epsilon: 10
error:
  replications: 1
  fresh_replications: 3
