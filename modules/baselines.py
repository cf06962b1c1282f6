"""torchvision's detectors on a timm backbone, made to return their candidates unmerged."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map
from torchvision.models.detection import FasterRCNN, RetinaNet
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import MultiScaleRoIAlign, clip_boxes_to_image

from densekit.detections import Detections, Truth
from densekit.modules.backbone import Backbone
from densekit.modules.network import CandidateNetwork, Design
from densekit.modules.pyramid import FeaturePyramid, doubling


@dataclass(frozen=True, kw_only=True)
class TorchvisionDesign(Design):
    """A stock detector. It has no ignored regions, so it takes them for background.

    Args:
        class_count: set from the data.
        architecture: which of torchvision's detectors.
        backbone: any timm model with feature maps.
        backbone_stride: the coarsest of its maps to use.
        frozen_norm: keep the backbone's pretrained batch statistics.
        strides: the pyramid levels, each twice the one before.
        width: channels in the pyramid.
        anchor_scales: anchor sides, in strides.
        anchor_ratios: anchor heights over widths.
        proposals: the most regions that Faster R-CNN's second stage looks at in an image.
        min_objectness: the least score that makes a candidate.
    """

    kind: ClassVar = "torchvision"

    class_count: int = 1
    architecture: Literal["faster-rcnn", "retinanet"] = "faster-rcnn"
    backbone: str = "resnet50.a1_in1k"
    backbone_stride: int = 32
    frozen_norm: bool = False
    strides: tuple[int, ...] = (4, 8, 16, 32, 64)
    width: int = 256
    anchor_scales: tuple[float, ...] = (8.0,)
    anchor_ratios: tuple[float, ...] = (0.5, 1.0, 2.0)
    proposals: int = 1000
    min_objectness: float = 0.05

    def build(self, *, pretrained: bool) -> TorchvisionNetwork:
        return TorchvisionNetwork(self, pretrained)


class TorchvisionNetwork(CandidateNetwork):
    design: TorchvisionDesign

    def __init__(self, design: TorchvisionDesign, pretrained: bool) -> None:
        super().__init__()
        self.design = design
        features = _Features(design, pretrained)
        anchors = AnchorGenerator(
            tuple(tuple(stride * s for s in design.anchor_scales) for stride in design.strides),
            (design.anchor_ratios,) * len(design.strides),
        )
        if design.architecture == "retinanet":
            self._first_label = 0
            self.model = _UnmergedRetinaNet(
                features,
                design.class_count,
                anchor_generator=anchors,
                score_thresh=design.min_objectness,
            )
            heads = [self.model.head]
        else:
            self._first_label = 1
            pooled_levels = [str(stride) for stride in design.strides[:4]]
            self.model = FasterRCNN(
                features,
                design.class_count + 1,
                rpn_anchor_generator=anchors,
                rpn_pre_nms_top_n_test=design.proposals,
                rpn_post_nms_top_n_test=design.proposals,
                box_roi_pool=MultiScaleRoIAlign(pooled_levels, 7, sampling_ratio=2),
                box_score_thresh=design.min_objectness,
                box_nms_thresh=1.0,  # which keeps every box
                box_detections_per_img=sys.maxsize,
            )
            heads = [self.model.rpn.head, self.model.roi_heads.box_predictor]
        self.model.transform = _AsGiven()
        # torchvision codes boxes in its heads' dtype, and half precision would move them.
        for head in heads:
            head.register_forward_hook(_in_single_precision)

    def losses(self, images: Tensor, truth: Truth) -> dict[str, Tensor]:
        targets = [
            {"boxes": objects.boxes, "labels": objects.labels + self._first_label}
            for objects in truth[~truth.ignored].unbatch(len(images))
        ]
        return self.model(images, targets)

    def propose(self, images: Tensor) -> Detections:
        return Detections.batch(
            [
                Detections(
                    boxes=found["boxes"],
                    scores=found["scores"],
                    labels=found["labels"] - self._first_label,
                )
                for found in self.model(images)
            ]
        )


class _Features(nn.Module):
    def __init__(self, design: TorchvisionDesign, pretrained: bool) -> None:
        super().__init__()
        self.strides, self.out_channels = design.strides, design.width
        self.backbone = Backbone(
            design.backbone,
            doubling(design.strides[0], design.backbone_stride),
            pretrained=pretrained,
            frozen_norm=design.frozen_norm,
        )
        self.pyramid = FeaturePyramid(
            self.backbone.channels, self.strides, design.width, smooth=True
        )

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        # torchvision makes anchors in the features' dtype, and half precision would move them.
        levels = [level.float() for level in self.pyramid(self.backbone(images))]
        return dict(zip(map(str, self.strides), levels, strict=True))


class _AsGiven(nn.Module):
    """Stands in for torchvision's resizing and normalising, which loader and backbone do."""

    def forward(self, images: Tensor, targets: object = None) -> tuple[ImageList, object]:
        return ImageList(images, [(images.shape[2], images.shape[3])] * len(images)), targets

    def postprocess(self, found: list[dict[str, Tensor]], *_: object) -> list[dict[str, Tensor]]:
        return found


class _UnmergedRetinaNet(RetinaNet):
    """Even at a threshold of 1, torchvision's NMS would compare every pair of candidates."""

    def postprocess_detections(
        self, outputs: dict[str, list[Tensor]], anchors: list[list[Tensor]], shapes: list[Any]
    ) -> list[dict[str, Tensor]]:
        logits, deltas = (torch.cat(outputs[name], 1) for name in ("cls_logits", "bbox_regression"))
        found = []
        for image, scores in enumerate(logits.sigmoid()):
            rows, labels = (scores > self.score_thresh).nonzero().T.contiguous()
            boxes = self.box_coder.decode_single(
                deltas[image, rows], torch.cat(anchors[image])[rows]
            )
            boxes = clip_boxes_to_image(boxes, shapes[image])
            found.append({"boxes": boxes, "scores": scores[rows, labels], "labels": labels})
        return found


def _in_single_precision(_head: nn.Module, _inputs: object, outputs: Any) -> Any:
    return tree_map(Tensor.float, outputs)
