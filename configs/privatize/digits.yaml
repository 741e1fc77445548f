# scikit-learn's 8×8 digits: no download, and about a minute on a laptop.
data: digits
model: mlp
radius: [1, 1.5, 2]
flow:
  width: 128
  solver: euler
  steps: 200
  lr: 0.004
minmax:
  substeps: 1
panel:
  samples: 10000
  steps: 150
