# Our own detector and mergers on SKU-110K.
base: large
published: sku110k
tables: [scores, speed]
data:
  init_args:
    long_side: 1600
trainer:
  max_epochs: 60
