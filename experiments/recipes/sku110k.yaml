# The Soft-IoU paper's main table, but for the baselines that have recipes of their own.
base: paper
published: sku110k
tables: [scores, speed]
