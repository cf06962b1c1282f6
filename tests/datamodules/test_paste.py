import numpy as np
import torch
from torchvision.ops import box_iou

from densekit.datamodules.crops import Sample
from densekit.datamodules.paste import PasteBeside


def one_object(channel, label):
    image = np.zeros((128, 128, 3), np.uint8)
    image[30:90, 50:80, channel] = 255
    image.flags.writeable = False
    return Sample(image, np.float32([[50, 30, 80, 90]]), np.array([label]), np.array([False]))


def test_a_pasted_object_overlaps_its_partner_and_shows_only_inside_its_box():
    for seed in range(10):
        rng = np.random.default_rng(seed)
        mixed = PasteBeside(1.0)(one_object(0, 0), lambda: one_object(2, 1), rng)

        assert mixed.labels.tolist() == [0, 1]
        assert 0.2 < box_iou(*torch.from_numpy(mixed.boxes).split(1)) < 0.8
        left, top, right, bottom = mixed.boxes[1].astype(int)
        assert mixed.image[top:bottom, left:right, 2].sum() == mixed.image[..., 2].sum() > 0


def test_nothing_is_pasted_from_crops_without_a_whole_object():
    sample = one_object(0, 0)
    ignored = sample._replace(ignored=np.array([True]))
    assert PasteBeside(1.0)(sample, lambda: ignored, np.random.default_rng(0)) is sample
