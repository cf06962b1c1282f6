# torchvision's stock RetinaNet, trained as `sku110k` is.
base: paper-training
published: sku110k
tables: [scores, speed]
model:
  class_path: TorchvisionDetector
  init_args:
    network:
      architecture: retinanet
      frozen_norm: true
      strides: [8, 16, 32, 64, 128]
      anchor_scales: [4.0, 5.04, 6.35]
rows:
  retinanet: {method: greedy}
