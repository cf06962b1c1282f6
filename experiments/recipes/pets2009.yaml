# Its tables VII and VIII. The paper merges DPM's boxes: give them with --proposals.
base: paper-pairwise
published: pets2009
tables: [sweeps, occlusion, gains]
cap: null
siamese:
  pairs_per_image: 64
rows:
  greedy:
  soft-linear:
  soft-gaussian:
  pairwise: {siamese: true}
