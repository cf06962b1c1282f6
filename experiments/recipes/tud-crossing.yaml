# Its tables V and IX: trained on MOT15 (--data), tested on TUD-Crossing (--data.test_root).
# Add `--reuse RUN` to take both networks from a finished `mot15` run.
base: mot15
published: tud-crossing
tables: [by-threshold, pairs, gains]
data:
  init_args:
    test_root: tud-crossing-sequence
