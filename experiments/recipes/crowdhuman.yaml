# Our own detector and mergers on CrowdHuman, whose published val split is our test.
base: large
objective: mr2
cap: null
tables: [crowdhuman, occlusion, gains]
model:
  network:
    embedding_size: 16
data:
  init_args:
    short_side: 800
    long_side: 1400
    crop_size: 800
trainer:
  max_epochs: 60
rows:
  greedy:
  soft-gaussian:
  em:
  pairwise-joint: {method: pairwise}
  learned:
