# A linear support vector machine on Adult by DP-SGD, over DPareto's ranges.
data: adult
loss: hinge
space:
  epochs: {low: 1, high: 64, integer: true, log: true}
  lot_size: {low: 8, high: 512, integer: true, log: true}
  learning_rate: {low: 5.0e-4, high: 0.05, log: true}
  clip: {low: 0.1, high: 4, log: true}
  noise_multiplier: {low: 0.1, high: 16, log: true}
  optimizer: sgd
privacy:
  delta: 1.0e-5
  max_epsilon: 10
error:
  replications: 10
  fresh_replications: 10
