# Its ablation of the last layer. Add `--reuse RUN` to keep the detector of a `mot15` run, and
# compare the two with `densekit report`.
base: mot15
siamese:
  network:
    pooling: linear
