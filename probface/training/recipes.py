"""Training recipes: TOML files whose missing keys take the values of a shipped one."""

import math
import re
import tomllib
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from probface.errors import ProbfaceError, ProbfaceWarning, check_choice
from probface.io.archive import locate
from probface.io.files import PathLike, naming, read_text

Recipe = dict[str, Any]  # parsed TOML
TEMPLATES = {
    "network": "default",
    "mosse": "paper",
    "finder": "finder",
    "embedding": "embedding",
    "recogniser": "recogniser",
}
MAY_BE_ZERO = {"seed", "weight_decay", "hold", "reserve", "held_out_scenes", "blocks", "eased"}
SHARES = {"validation", "eased", "reserve", "held_out_scenes"}
PATTERNS = {"group", "person", "photos", "reserved"}


def read_recipe(recipe: PathLike) -> Recipe:
    own = _parse(recipe)
    check_choice(f"{recipe}: kind", own.get("kind"), list(TEMPLATES))
    return _merge(_template(own), own, str(recipe))


def check_split(recipe: Recipe, images: Sequence[Path]) -> None:
    """Refuse a split that these images would make void, so that held-out people cannot land in training.

    The shipped values describe 300-W, so they may miss other data.
    """
    split, shipped = recipe["split"], _template(recipe)["split"]
    pattern = split["group"]
    is_own = pattern != shipped["group"]
    unmatched = [image.stem for image in images if not re.fullmatch(pattern, image.stem)]
    matches_none = len(unmatched) == len(images)
    if is_own and matches_none:
        raise ProbfaceError(
            f"split.group '{pattern}' matches no image; it must match a whole name without its extension, "
            f"such as {unmatched[0]!r}"
        )
    if unmatched and (is_own or matches_none):
        message = (
            f"split.group '{pattern}' misses {len(unmatched)} of {len(images)} names, such as {unmatched[0]!r}, "
            "so each of those counts as another person; give the recipe a pattern that captures the person, "
            "or end it with |.* if that is right"
        )
        warnings.warn(message, ProbfaceWarning, stacklevel=3)
    folders = {image.parent.name for image in images}
    if absent := split["reserve"].keys() - shipped["reserve"].keys() - folders:
        raise ProbfaceError(f"split.reserve names the folder {min(absent)!r}, which holds none of the images")


def _template(recipe: Recipe) -> Recipe:
    return _parse(TEMPLATES[recipe["kind"]])


def _parse(recipe: PathLike) -> Recipe:
    path = locate(recipe, ".toml")
    with naming(path, "is no TOML file", tomllib.TOMLDecodeError):
        return tomllib.loads(read_text(path))


def _merge(template: Recipe, own: Recipe, name: str) -> Recipe:
    merged = dict(template)
    for key, value in own.items():
        check_choice(f"{name}: a key", key, template)
        _check_value(name, key, value, template[key])
        if key == "reserve":  # its keys are the user's folder names
            for share in value.values():
                _check_value(name, key, share, 0.0)
        elif isinstance(value, dict):
            value = _merge(template[key], value, name)
        merged[key] = value
    return merged


def _check_value(name: str, key: str, value: object, example: object) -> None:
    """Refuse a value that is not of the example's type, or is out of the key's range."""
    wanted = type(example)
    if type(value) is not wanted and (wanted, type(value)) != (float, int):
        raise ProbfaceError(f"{name}: {key} must be of type {wanted.__name__}, not {value!r}")
    if isinstance(value, list) and isinstance(example, list):
        if not value:
            raise ProbfaceError(f"{name}: {key} must not be empty")
        if isinstance(example[0], int) and len(value) != len(example):
            raise ProbfaceError(f"{name}: {key} must have {len(example)} numbers, not {len(value)}")
        for item in value:
            _check_value(name, key, item, example[0])
    elif isinstance(value, int | float) and wanted is not bool:
        if not (0 < value < math.inf or (value == 0 and key in MAY_BE_ZERO)):
            raise ProbfaceError(f"{name}: {key} must be positive and finite, not {value!r}")
        if key in SHARES and value > 1:
            raise ProbfaceError(f"{name}: {key} is a share, so at most 1, not {value!r}")
    elif isinstance(value, str) and key in PATTERNS:
        with naming(name, f"{key} '{value}' is no regular expression", re.error):
            pattern = re.compile(value)
        if key == "person" and not pattern.groups:
            raise ProbfaceError(f"{name}: person '{value}' needs parentheses round the person's name")
