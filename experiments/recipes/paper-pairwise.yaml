# Liu et al. (2019): a Faster R-CNN's candidates, and their Siamese network on VGG16's conv4_3.
# The paper gives no lengths. Its batch of one image suits one device.
model:
  class_path: TorchvisionDetector
  init_args:
    network:
      architecture: faster-rcnn
      frozen_norm: true
      anchor_scales: [4.0, 8.0]
      anchor_ratios: [1.0, 2.0, 3.0]
      proposals: 300
data:
  init_args:
    short_side: 600
    long_side: 1000
    batch_size: 8
trainer:
  max_epochs: 12
siamese:
  network:
    backbone: vgg16.tv_in1k
    stride: 8
    roi_size: 14
    width: 512
    embedding_size: 50
  optimiser:
    name: sgd
    learning_rate: 1.0e-4
    weight_decay: 1.0e-5
    warmup: 0
    schedule: constant
  loss: contrastive
  pairs_per_image: 32
siamese_training:
  epochs: 10
  batch_size: 1
objective: ap50
rows:
  greedy:
  pairwise: {siamese: true}
