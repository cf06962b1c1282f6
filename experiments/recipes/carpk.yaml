# Counting cars from a drone.
base: paper
published: carpk
tables: [scores]
objective: mae
trainer:
  max_epochs: 48
