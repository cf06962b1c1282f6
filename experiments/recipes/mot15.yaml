# Pairwise-NMS's tables II to IV.
base: paper-pairwise
published: mot15
tables: [by-threshold, occlusion, gains]
