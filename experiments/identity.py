"""What makes two runs the same experiment, so that one resumes and never overwrites another."""

import hashlib
import json
import secrets
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from densekit.datamodules.split import Split
from densekit.datamodules.vetting import for_each_file
from densekit.errors import InputError
from densekit.experiments.recipe_files import flattened
from densekit.files import atomic_path
from densekit.files.text import file_digest, read_bytes, read_yaml
from densekit.runs import Run, RunFolder, write_json

# A run may move to other hardware between its attempts.
_FREE_TO_CHANGE = {
    "wandb",
    "upload_model",
    "trainer.accelerator",
    "trainer.devices",
    "trainer.num_nodes",
    "trainer.strategy",
    "trainer.enable_progress_bar",
    "data.num_workers",
    "data.cache_megabytes",
    "object_side",  # only the image size that follows from it counts
}
# So may the data, such as to each job's own scratch disk, if it stays the same.
_PLACES = {"data.root", "data.test_root"}
_FREE_IN_A_GROUP = {"seed_everything", "tables", "published", *_PLACES}

# The paths of each scored split's images. Generated ones lie in the run, and are relative to it.
Images = dict[str, list[str]]


def inputs_digest(splits: Mapping[str, Split], box_files: Iterable[str]) -> str:
    """Of the labels, and of any files that stand in for the detector."""
    digest = hashlib.sha256()
    for path in box_files:
        digest.update(read_bytes(Path(path)))
    for split in splits.values():
        digest.update(json.dumps([split.image_names, split.truth_set.class_names]).encode())
        for column in split.truth.columns().values():
            digest.update(column.contiguous().numpy().tobytes())
    return digest.hexdigest()[:16]


def require_available(
    folder: RunFolder, config: dict[str, Any], labels: str, images: Images
) -> None:
    """Pass if the folder is new, or holds this very experiment. Writes nothing."""
    remedy = "Choose another --out, or delete that folder."
    # One listing, since the main rank may be claiming the folder just now.
    names = {entry.name for entry in folder.path.iterdir()} if folder.path.is_dir() else set()
    if folder.record_file.name not in names:
        # The config is written just before the record, so a kill can leave it on its own.
        ours = {folder.config_file.name} if _stored(folder) == config else set()
        if folder.path.is_file() or any(name[0] != "." for name in names - ours):
            raise InputError(f"{folder.path} exists and is no densekit run. {remedy}")
        return
    run = Run(folder.path)
    before, now = _defining(run.config), _defining(config)
    same_input = run.record["labels"] == labels and _same_images(run, images)
    compared = [name for name in {**before, **now} if not (same_input and name in _PLACES)]
    if changed := [name for name in compared if before.get(name) != now.get(name)]:
        shown = "; ".join(
            f"{name} was {before.get(name)}, and is now {now.get(name)}" for name in changed[:3]
        )
        raise InputError(f"{folder.path} holds another experiment: {shown}. {remedy}")
    if not same_input:
        raise InputError(f"{folder.path} holds a run whose input has changed since. {remedy}")


def claim(folder: RunFolder, config: dict[str, Any], record: dict[str, Any]) -> None:
    """Make an available folder this experiment's, or tell it where its images have gone."""
    earlier = Run(folder.path).record if folder.record_file.is_file() else {}
    if earlier.get("images") == record["images"]:
        return
    located = {"images": record["images"], "digests": _digests(record["images"])}
    new = record | {"group": _group(config, record | located), "wandb_id": secrets.token_hex(6)}
    with atomic_path(folder.config_file) as temporary:
        temporary.write_text(yaml.safe_dump(config, sort_keys=False), encoding="utf-8")
    write_json(folder.record_file, (earlier or new) | located)


def _group(config: dict[str, Any], record: dict[str, Any]) -> str:
    """The same for runs that differ only by their seed, or by that of the run they build on."""
    settings = {name: v for name, v in _defining(config).items() if name not in _FREE_IN_A_GROUP}
    for name in ("reuse", "start_from"):
        settings[name] = settings[name] and Run(settings[name]).record["group"]
    content = json.dumps(
        [settings, record["labels"], [*record["digests"].values()]], sort_keys=True
    )
    digest = hashlib.sha256(content.encode()).hexdigest()[:6]
    return f"{record['recipe']}-{record['dataset']}-{digest}"


def _digests(images: Images) -> dict[str, str]:
    places = [place for split in images.values() for place in split if Path(place).is_absolute()]
    digests = for_each_file(file_digest, list(map(Path, places)), "Recording the images")
    return dict(zip(places, digests, strict=True))


def _same_images(run: Run, images: Images) -> bool:
    """They are read only if they have moved: equal labels may belong to other pixels."""
    recorded = list(run.record.get("digests", {}).values())
    return images == run.record["images"] or list(_digests(images).values()) == recorded


def _stored(folder: RunFolder) -> Any:
    try:
        return read_yaml(folder.config_file)
    except InputError:
        return None


def _defining(config: dict[str, Any]) -> dict[str, Any]:
    return {name: v for name, v in flattened(config).items() if name not in _FREE_TO_CHANGE}
