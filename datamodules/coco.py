"""COCO JSON, one file for each split or one for all, with the images anywhere under the root."""

import re
from pathlib import Path

from densekit.datamodules.folder import DataFolder
from densekit.datamodules.own_labels import OwnLabelsDataModule
from densekit.files.annotations import Annotations
from densekit.files.coco import read_coco_annotations
from densekit.files.text import read_json, read_text

_OTHER_TASKS = ("captions_", "image_info_", "panoptic_", "person_keypoints_", "stuff_")


class CocoDataModule(OwnLabelsDataModule):
    format_name = "coco"

    @classmethod
    def recognises(cls, folder: DataFolder) -> bool:
        return any(_is_coco(file, folder) for file in folder.files(r".*\.json"))

    def read(self, folder: DataFolder) -> dict[str, Annotations]:
        files = [file for file in folder.files(r".*\.json") if _is_coco(file, folder)]
        return folder.read_splits(files, read_coco_annotations)


def _is_coco(file: Path, folder: DataFolder) -> bool:
    # The second is what `predict` writes, perhaps into this folder.
    if file.name.startswith(_OTHER_TASKS) or file.name == "detections.json":
        return False
    text = read_text(file)
    if '"images"' in text and ('"file_name"' in text or '"annotations"' in text):
        return True
    if folder.split_of(file) or re.search("annotation|coco", folder.name_of(file), re.IGNORECASE):
        read_json(file)  # labels too damaged to recognise must not be passed over in silence
    return False
