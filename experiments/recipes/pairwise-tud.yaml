# `tud-crossing` with the small networks, for a CPU.
base: pairwise
published: tud-crossing
tables: [by-threshold, pairs, gains]
data:
  init_args:
    test_root: tud-crossing-sequence
