# How risk and accuracy change with the radius, on the embedded digits.
jobs:
  - job: attack
    config: digits
    grid:
      radius: [0.2, 0.35, 0.5]
