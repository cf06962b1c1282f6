"""Small data sets in each real format, written without any of densekit's own writers.

Every writer takes a new folder and returns the photos that it labelled there, in groups.
"""

import csv
import json
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

WIDTH, HEIGHT = 96, 64
CLASSES = ["bottle", "crème"]
SIZES = {"train": 6, "val": 2, "test": 3}


class Photo(NamedTuple):
    """Bright rectangles on noise. Each of `objects` is x1, y1, x2, y2 and a class name."""

    stem: str
    pixels: np.ndarray
    objects: list

    @property
    def boxes(self):
        return [list(box) for *box, _ in self.objects]

    def save(self, folder, suffix=".jpg"):
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(self.pixels).save(folder / (self.stem + suffix), quality=95)
        return self.stem + suffix


def photo(stem, objects=4):
    rng = np.random.default_rng(list(stem.encode()))
    pixels = rng.integers(0, 60, (HEIGHT, WIDTH, 3), dtype=np.uint8)
    found = []
    for position in range(objects):
        x, y = 2 + 23 * position + int(rng.integers(4)), int(rng.integers(2, 30))
        right, bottom = x + int(rng.integers(12, 19)), y + int(rng.integers(16, 30))
        pixels[y:bottom, x:right] = (250, 250 - 90 * (position % 2), 200)
        found.append((x, y, right, bottom, CLASSES[position % 2]))
    return Photo(stem, pixels, found)


def photos(pattern, count, first=0):
    return [photo(pattern.format(index)) for index in range(first, first + count)]


def own_photos():
    """A user's photos, with spaces and accents in their names, and an empty one in each split."""
    return {
        split: [*photos(f"étagère {split[:2]} {{}}", count - 1), photo(f"empty {split[:2]}", 0)]
        for split, count in SIZES.items()
    }


def write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def write_rows(path, rows):
    with write(path, []).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)


def xywh(box):
    return [box[0], box[1], box[2] - box[0], box[3] - box[1]]


def write_sku110k(root):
    splits = {split: photos(f"{split}_{{}}", count) for split, count in SIZES.items()}
    kit = root / "SKU110K_fixed"
    for split, chosen in splits.items():
        names = [shot.save(kit / "images") for shot in chosen]
        rows = [
            (name, *box, "object", WIDTH, HEIGHT)
            for name, shot in zip(names, chosen, strict=True)
            for box in shot.boxes
        ]
        write_rows(kit / "annotations" / f"annotations_{split}.csv", rows)
    return splits


def _write_car_parks(kit, splits, suffix):
    for split, chosen in splits.items():
        write(kit / "ImageSets" / f"{split}.txt", [shot.stem for shot in chosen])
        for shot in chosen:
            shot.save(kit / "Images", suffix)
            rows = ["{} {} {} {} 1".format(*box) for box in shot.boxes]
            write(kit / "Annotations" / f"{shot.stem}.txt", rows)
    return splits


def write_carpk(root):
    flights = ["20160331_NTU", "20160524_GF1", "20161029_NTU"]
    train = [shot for flight in flights for shot in photos(flight + "_{:05}", 3)]
    splits = {"train": train, "test": photos("20161225_TPZ_{:05}", 3)}
    return _write_car_parks(root / "CARPK_devkit" / "data", splits, ".png")


def write_pucpr(root):
    splits = {"train": photos("{}_Rainy", 7), "test": photos("{}_Sunny", 3, first=7)}
    return _write_car_parks(root / "PUCPR+_devkit" / "data", splits, ".jpg")


def write_mot_sequence(folder, ending, extra_rows=(), frames=10):
    """`ending` follows each box in gt.txt. det.txt finds every person, scoring outside 0 to 1."""
    chosen = photos(folder.name + "{}", frames, first=1)
    truth, found = [], []
    for frame, shot in enumerate(chosen, start=1):
        shot._replace(stem=f"{frame:06}").save(folder / "img1")
        for track, box in enumerate(shot.boxes, start=1):
            x, y, width, height = xywh(box)
            truth.append(f"{frame},{track},{x + 1},{y + 1},{width},{height},{ending}")
            found.append(f"{frame},-1,{x + 1},{y + 1},{width},{height},{20 * track - 25},-1,-1,-1")
    write(folder / "gt" / "gt.txt", [*truth, *extra_rows])
    write(folder / "det" / "det.txt", found)
    return chosen


def write_mot15(root):
    sequences = [
        write_mot_sequence(root / "train" / name, "1,4.48,5.50,0", ["1,9,60,40,9,20,0,-1,-1,-1"])
        for name in ("ETH-Sunnyday", "TUD-Campus")
    ]
    cuts = {"train": slice(5), "val": slice(5, 6), "test": slice(6, 10)}
    return {split: [x for frames in sequences for x in frames[cut]] for split, cut in cuts.items()}


def write_mot17(root):
    distractor_and_car = ["1,8,60,40,9,20,0,7,1", "1,9,5,40,30,20,0,3,1"]
    for detector in "SDP", "FRCNN", "DPM":
        frames = write_mot_sequence(
            root / f"train/MOT17-02-{detector}", "1,1,0.8", distractor_and_car
        )
    return {"train": frames[:5], "val": frames[5:6], "test": frames[6:]}


def write_tud_crossing(root):
    chosen = photos("DaSide0811-seq7-{:03}", 4, first=1)
    lines = []
    for shot in chosen:
        corners = [box if box[0] % 2 else box[2:] + box[:2] for box in shot.boxes]
        rectangles = ", ".join(f"{tuple(box)}:-1" for box in corners)
        lines.append(
            f'"{shot.save(root, ".png")}": {rectangles}{"." if shot is chosen[-1] else ";"}'
        )
    write(root / "tud-crossing-sequence.idl", lines)
    return {"test": chosen}


def write_pets(root):
    scenes = {
        "train": ("S1L2-2", "S1/L2/Time_14-31"),
        "val": ("S2L3", "S2/L3/Time_14-41"),
        "test": ("S2L2", "S2/L2/Time_14-55"),
    }
    splits = {split: photos(split + "{}", count) for split, count in SIZES.items()}
    for split, (sequence, scene) in scenes.items():
        lines = ['<?xml version="1.0" encoding="utf-8"?>', "<dataset>"]
        for frame, shot in enumerate(splits[split]):
            shot._replace(stem=f"frame_{frame:04}").save(root / "Crowd_PETS09" / scene / "View_001")
            lines.append(f'<frame number="{frame}"><objectlist>')
            for x, y, w, h in map(xywh, shot.boxes):
                box = f'<box h="{h}" w="{w}" xc="{x + w / 2}" yc="{y + h / 2}"/>'
                lines.append(f'<object id="1">{box}</object>')
            lines.append("</objectlist></frame>")
        write(root / f"PETS2009-{sequence}.xml", [*lines, "</dataset>"])
    return splits


def write_crowdhuman(root):
    splits = {"train": photos("273271,{}c9db", 8), "test": photos("284193,{}faa9", 3)}
    ignored = [
        {"tag": "mask", "fbox": [0, 50, 30, 14], "extra": {}},
        {"tag": "person", "fbox": [60, 50, 10, 30], "extra": {"ignore": 1}},
    ]
    for name, chosen in zip(("train", "val"), splits.values(), strict=True):
        lines = []
        for shot in chosen:
            shot.save(root / "Images")
            people = [
                {"tag": "person", "fbox": box, "vbox": [*box[:3], 8], "extra": {"box_id": 0}}
                for box in map(xywh, shot.boxes)
            ]
            lines.append(json.dumps({"ID": shot.stem, "gtboxes": people + ignored}))
        write(root / f"annotation_{name}.odgt", lines)
    return splits


def write_nuclei(root):
    chosen = photos("0{}a7d30b252f", 8)
    for shot in chosen:
        folder = root / "stage1_train" / shot.stem
        shot.save(folder / "images", ".png")
        for index, (x1, y1, x2, y2) in enumerate(shot.boxes):
            mask = np.zeros((HEIGHT, WIDTH), dtype=np.uint8)
            mask[y1:y2, x1 + 3] = mask[y1 + 3, x1:x2] = 255
            Photo(f"mask{index}", mask, []).save(folder / "masks", ".png")
    return {"train": chosen}


def coco_document(chosen, prefix="", suffix=".jpg"):
    """As Roboflow writes it: ids count from 0, and the first category is an empty parent."""
    objects = [(index, *found) for index, shot in enumerate(chosen) for found in shot.objects]
    return {
        "categories": [{"id": 0, "name": "goods", "supercategory": "none"}]
        + [{"id": i + 1, "name": name, "supercategory": "goods"} for i, name in enumerate(CLASSES)],
        "images": [
            {
                "id": index,
                "file_name": prefix + shot.stem + suffix,
                "width": WIDTH,
                "height": HEIGHT,
            }
            for index, shot in enumerate(chosen)
        ],
        "annotations": [
            {
                "id": id_,
                "image_id": image,
                "category_id": CLASSES.index(name) + 1,
                "bbox": xywh(box),
            }
            for id_, (image, *box, name) in enumerate(objects)
        ],
    }


def yolo_lines(shot, polygons=False):
    for x1, y1, x2, y2, name in shot.objects:
        values = [(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1]
        if polygons:
            values = [x1, y1 + 3, x1 + 3, y1, x2, y1 + 5, x2 - 2, y2]
        fractions = [f"{value / (WIDTH, HEIGHT)[i % 2]:.7f}" for i, value in enumerate(values)]
        yield " ".join([str(CLASSES.index(name)), *fractions])


def voc_lines(shot):
    yield f"<annotation>\n<filename>{shot.stem}.jpg</filename>"
    yield f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
    for *box, name in shot.objects:
        corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>".format(*box)
        yield f"<object><name>{name}</name><difficult>0</difficult>"
        yield f"<bndbox>{corners}</bndbox></object>"
    yield "</annotation>"


def _own_format(write_split, *, is_split=True):
    """Turn a function that writes one split into a writer of `own_photos`."""

    def writer(root):
        splits = own_photos() if is_split else {"train": list(chain(*own_photos().values()))}
        for split, chosen in splits.items():
            write_split(Path(root), split, chosen)
        return splits

    return writer


def _save_all(chosen, folder):
    for shot in chosen:
        shot.save(folder)
    return folder


def _roboflow_folder(root, split):
    return root / split.replace("val", "valid")


def _roboflow_coco(root, split, chosen):
    folder = _save_all(chosen, _roboflow_folder(root, split))
    write(folder / "_annotations.coco.json", [json.dumps(coco_document(chosen))])


def _roboflow_yolo(root, split, chosen):
    folder = _save_all(chosen, _roboflow_folder(root, split) / "images").parent
    for shot in chosen:
        write(folder / "labels" / f"{shot.stem}.txt", yolo_lines(shot, polygons=split == "val"))
    places = ["train: ../train/images", "val: ../valid/images", "test: ../test/images"]
    write(root / "data.yaml", [*places, "nc: 2", f"names: {CLASSES}"])
    write(root / "README.roboflow.txt", ["This dataset was exported via roboflow.com"])


def _roboflow_voc(root, split, chosen):
    folder = _save_all(chosen, _roboflow_folder(root, split))
    for shot in chosen:
        write(folder / f"{shot.stem}.xml", voc_lines(shot))


def _roboflow_csv(root, split, chosen):
    folder = _save_all(chosen, _roboflow_folder(root, split))
    header = ["filename", "width", "height", "class", "xmin", "ymin", "xmax", "ymax"]
    rows = [
        (f"{x.stem}.jpg", WIDTH, HEIGHT, name, *box) for x in chosen for *box, name in x.objects
    ]
    write_rows(folder / "_annotations.csv", [header, *rows])


def _cvat_coco(root, split, chosen):
    subset = split.replace("val", "validation").title()
    _save_all(chosen, root / "images" / subset)
    write(root / "annotations" / f"instances_{subset}.json", [json.dumps(coco_document(chosen))])


def _cvat_yolo(root, split, chosen):
    folder = _save_all(chosen, root / f"obj_{split}_data")
    for shot in chosen:
        write(folder / f"{shot.stem}.txt", yolo_lines(shot))
    write(root / f"{split}.txt", [f"data/{folder.name}/{shot.stem}.jpg" for shot in chosen])
    write(root / "obj.names", CLASSES)


def _cvat_voc(root, split, chosen):
    _save_all(chosen, root / "JPEGImages")
    for shot in chosen:
        write(root / "Annotations" / f"{shot.stem}.xml", voc_lines(shot))
    write(root / "ImageSets" / "Main" / f"{split}.txt", [shot.stem for shot in chosen])


def _label_studio_coco(root, _, chosen):
    _save_all(chosen, root / "images")
    write(root / "result.json", [json.dumps(coco_document(chosen, prefix="images\\"))])


def _label_studio_yolo(root, _, chosen):
    _save_all(chosen, root / "images")
    for shot in chosen:
        write(root / "labels" / f"{shot.stem}.txt", yolo_lines(shot))
    write(root / "classes.txt", CLASSES)
    write(root / "notes.json", [json.dumps({"categories": [], "info": {}})])


def _label_studio_csv(root, _, chosen):
    rows = [["annotation_id", "annotator", "id", "image", "label"]]
    for index, shot in enumerate(chosen):
        regions = [
            dict(
                zip(
                    ("x", "y", "width", "height"),
                    np.divide(xywh(box), [0.96, 0.64] * 2),
                    strict=True,
                )
            )
            | {"rectanglelabels": [name], "original_width": WIDTH, "original_height": HEIGHT}
            for *box, name in shot.objects
        ]
        address = "/data/upload/1/" + shot.save(root / "photos")
        rows.append([index, 1, index, address, json.dumps(regions) if regions else ""])
    write_rows(root / "project-1-at-2025-01-01.csv", rows)


write_coco = _own_format(_roboflow_coco)
write_yolo = _own_format(_roboflow_yolo)
write_voc = _own_format(_roboflow_voc)
write_csv = _own_format(_roboflow_csv)

# Each layout's format, as `data check` names it, and its writer.
BENCHMARKS = {
    "sku110k": ("sku110k", write_sku110k),
    "carpk": ("carpk", write_carpk),
    "pucpr": ("pucpr+", write_pucpr),
    "mot15": ("mot", write_mot15),
    "mot17": ("mot", write_mot17),
    "tud-crossing": ("tud-crossing", write_tud_crossing),
    "pets": ("pets2009", write_pets),
    "crowdhuman": ("crowdhuman", write_crowdhuman),
    "nuclei": ("nuclei-masks", write_nuclei),
}
EXPORTS = {
    "roboflow-coco": ("coco", write_coco),
    "roboflow-yolo": ("yolo", write_yolo),
    "roboflow-voc": ("voc", write_voc),
    "roboflow-csv": ("csv", write_csv),
    "cvat-coco": ("coco", _own_format(_cvat_coco)),
    "cvat-yolo": ("yolo", _own_format(_cvat_yolo)),
    "cvat-voc": ("voc", _own_format(_cvat_voc)),
    "label-studio-coco": ("coco", _own_format(_label_studio_coco, is_split=False)),
    "label-studio-yolo": ("yolo", _own_format(_label_studio_yolo, is_split=False)),
    "label-studio-csv": ("label-studio-csv", _own_format(_label_studio_csv, is_split=False)),
}
LAYOUTS = BENCHMARKS | EXPORTS
