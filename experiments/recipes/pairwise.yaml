# Overlapping objects, such as people in a crowd: both forms of Pairwise-NMS against Soft-NMS.
base: quick
objective: ap50
tables: [occlusion, gains]
paste: 0.3
data:
  init_args:
    object_crops: 0.8
model:
  network:
    embedding_size: 16
siamese:
  pairs_per_image: 8  # its images are small crops
rows:
  greedy:
  soft-linear:
  soft-gaussian:
  pairwise: {siamese: true}
  pairwise-joint: {method: pairwise}
