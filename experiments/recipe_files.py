"""Finding recipes, and turning our command line into LightningCLI's."""

import difflib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from densekit.errors import InputError

BUNDLED = Path(__file__).with_name("recipes")
_SHORTHANDS = {"--data": "--data.root", "--seed": "--seed_everything"}


def bundled_recipes() -> list[str]:
    return sorted(path.stem for path in BUNDLED.glob("*.yaml"))


def find_recipe(name: str, beside: Path = Path()) -> Path:
    """A bundled recipe by name, or a YAML file by its path from `beside`."""
    if name in bundled_recipes():
        return BUNDLED / f"{name}.yaml"
    if (beside / name).is_file():
        return beside / name
    close = difflib.get_close_matches(name, bundled_recipes(), n=1)
    raise InputError(
        f"{name} is neither a recipe nor a file. {f'Did you mean {close[0]}? ' if close else ''}"
        f"The recipes are: {', '.join(bundled_recipes())}."
    )


def lineage(path: Path, descendants: tuple[Path, ...] = ()) -> list[Path]:
    """The recipe after every recipe that it builds on through `base`."""
    if path.resolve() in descendants:
        raise InputError(f"{path} is its own base. Remove `base` from it or from its base.")
    try:
        content = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML. Correct it here: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} is no recipe. It should hold options, such as `base: quick`.")
    if not content.get("base"):
        return [path]
    base = find_recipe(str(content["base"]), path.parent)
    return [*lineage(base, (*descendants, path.resolve())), path]


def expand(arguments: Sequence[str]) -> list[str]:
    """Spell out shorthands, and give each `--config` as its whole lineage."""
    words = [
        part
        for word in arguments
        for part in (word.split("=", 1) if word.startswith("--") else [word])
    ]
    expanded: list[str] = []
    for before, word in zip(["", *words], words, strict=False):
        if before in ("--config", "-c"):
            expanded.pop()
            expanded += [f"--config={path}" for path in lineage(find_recipe(word))]
        elif before == "--data" and word.endswith("DataModule") and not Path(word).exists():
            expanded[-1:] = ["--data", word]
        else:
            expanded.append(_SHORTHANDS.get(word, word))
    return expanded


def stated_options(expanded: Sequence[str]) -> dict[str, Any]:
    """What the arguments and their recipes set, by dotted name without `init_args`."""
    options: dict[str, Any] = {}
    for word, following in zip(expanded, [*expanded[1:], None], strict=False):
        if word.startswith("--config="):
            options |= flattened(yaml.safe_load(Path(word.removeprefix("--config=")).read_bytes()))
        elif word.startswith("--"):
            options[word[2:].replace("init_args.", "")] = following
    return options


def flattened(section: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested options by their dotted names, as the command line spells them."""
    options: dict[str, Any] = {}
    for name, value in section.items():
        if isinstance(value, dict):
            options |= flattened(value, prefix if name == "init_args" else f"{prefix}{name}.")
        else:
            options[f"{prefix}{name}"] = value
    return options
