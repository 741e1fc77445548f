# A 784-1000-10 network on MNIST by DP-SGD, over ranges that suit two cores.
data: mnist
loss: cross-entropy
budget: 24
space:
  epochs: {low: 1, high: 24, integer: true, log: true}
  lot_size: {low: 1000, high: 4000, integer: true, log: true}
  learning_rate: {low: 0.05, high: 1, log: true}
  clip: 8
  noise_multiplier: {low: 1, high: 32, log: true}
  optimizer: sgd
  hidden: [[1000]]
privacy:
  delta: 1.0e-5
  max_epsilon: 10
error:
  replications: 1
  fresh_replications: 2
