# How well dpm-minmax hides the missing digit, against how far it moves the data. No ε is involved.
algorithm: minmax
data: missing-digit
budget: 24
space:
  radius: {low: 0.3, high: 1.5, log: true}
  custom:
    share: {low: 0, high: 0.95}
    steps: {low: 0, high: 600, integer: true}
    lr: {low: 0.0005, high: 0.01, log: true}
    samples: 300000
privacy:
  levels: [0.35, 0.5, 0.7, 1, 1.5]
error:
  replications: 1
  fresh_replications: 2
panel:
  samples: 40000
  steps: 300
