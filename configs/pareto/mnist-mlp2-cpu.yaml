# A 784-128-64-10 network on MNIST by DP-SGD, over ranges that suit two cores.
data: mnist
loss: cross-entropy
budget: 96
space:
  epochs: {low: 1, high: 80, integer: true, log: true}
  lot_size: {low: 1000, high: 4000, integer: true, log: true}
  learning_rate: {low: 0.05, high: 1, log: true}
  clip: 8
  noise_multiplier: {low: 1, high: 32, log: true}
  optimizer: sgd
  hidden: [[128, 64]]
privacy:
  delta: 1.0e-5
  max_epsilon: 10
error:
  replications: 1
  fresh_replications: 2
