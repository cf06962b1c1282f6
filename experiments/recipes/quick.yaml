# Your own labelled images: densekit run quick --data DIR --out RUN
follow_data: true
minutes: 10
rows:
  greedy:
  soft-linear:
  soft-gaussian:
  em-paper:
  em:
  learned:
