"""Training recipes: TOML files whose missing keys take the values of a shipped one."""

import tomllib
from typing import Any

from probface.errors import ProbfaceError, check_choice
from probface.io.archive import locate
from probface.io.files import PathLike, naming, read_text

Recipe = dict[str, Any]
TEMPLATES = {"network": "default", "mosse": "paper", "finder": "finder", "recogniser": "recogniser"}
MAY_BE_ZERO = {"seed", "weight_decay"}


def read_recipe(recipe: PathLike) -> Recipe:
    own = _parse(recipe)
    check_choice(f"{recipe}: kind", own.get("kind"), TEMPLATES)
    return _merge(_parse(TEMPLATES[own["kind"]]), own, str(recipe))


def _parse(recipe: PathLike) -> Recipe:
    path = locate(recipe, ".toml")
    with naming(path, "is no TOML file", tomllib.TOMLDecodeError):
        return tomllib.loads(read_text(path))


def _merge(template: Recipe, own: Recipe, name: str) -> Recipe:
    merged = dict(template)
    for key, value in own.items():
        check_choice(f"{name}: a key", key, template)
        wanted = type(template[key])
        if type(value) is not wanted and (wanted, type(value)) != (float, int):
            raise ProbfaceError(f"{name}: {key} must be of type {wanted.__name__}, not {value!r}")
        if wanted in (int, float) and not (value > 0 or (value == 0 and key in MAY_BE_ZERO)):
            raise ProbfaceError(f"{name}: {key} must be positive, not {value!r}")
        # The keys of "reserve" are the user's folder names.
        merged[key] = _merge(template[key], value, name) if wanted is dict and key != "reserve" else value
    return merged
