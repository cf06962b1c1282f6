# Random boxes, with the training set's counts and sizes.
published: sku110k
tables: [scores]
proposals: monkey
rows:
  monkey: {method: greedy, iou_threshold: 1}
