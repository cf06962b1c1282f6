# Counting cars from one fixed camera. The data set has only 100 training images.
base: carpk
published: pucpr
trainer:
  max_epochs: 300
