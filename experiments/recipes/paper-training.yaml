# How every detector of the Soft-IoU paper is trained. The paper gives no schedule, so this is
# RetinaNet's usual one.
data:
  init_args:
    short_side: 800
    long_side: 1333
    batch_size: 16
    scale_jitter: 0
    colour_jitter: 0
trainer:
  max_epochs: 12
  gradient_clip_val: 10
