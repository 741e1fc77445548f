# The sparse vector technique on 100 queries, 10 of them true. It needs no data.
algorithm: svt
space:
  noise: {low: 0.1, high: 20, log: true}
  bound: {low: 1, high: 15, integer: true}
privacy:
  # The error is still about 0.8 at ε = 10, so the range of interest reaches much further.
  max_epsilon: 500
  levels: [0.1, 0.3, 1, 3, 10, 30, 100, 300]
error:
  replications: 50
  fresh_replications: 2000
