# torchvision's stock Faster R-CNN, trained as `sku110k` is.
base: paper-training
published: sku110k
tables: [scores, speed]
model:
  class_path: TorchvisionDetector
  init_args:
    network:
      frozen_norm: true
rows:
  faster-rcnn: {method: greedy}
