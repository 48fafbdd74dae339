"""Plain arrays to ArviZ trees that survive netCDF."""

import json
from collections.abc import Mapping
from typing import Any

import xarray as xr
from arviz_base import dict_to_dataset

UNSAMPLED = {"constant_data"}


def to_tree(
    groups: Mapping[str, Mapping[str, Any]],
    dims: Mapping[str, list[str]],
    coords: Mapping[str, Any],
    attrs: Mapping[str, Any],
) -> xr.DataTree:
    """Arrays are ``(chain, draw, ...)``, except in ``constant_data``."""
    tree = xr.DataTree.from_dict({
        name: dict_to_dataset(
            dict(arrays),
            dims=dict(dims.items()),
            coords=dict(coords),
            sample_dims=[] if name in UNSAMPLED else ["chain", "draw"],
            check_conventions=False,
        )
        for name, arrays in groups.items()
    })  # fmt: skip
    # netCDF attributes are numbers or text; anything else goes in as JSON.
    tree.attrs = {
        key: value if type(value) in (str, int, float) else json.dumps(value, default=_plain)
        for key, value in attrs.items()
    }
    return tree


def _plain(value: Any) -> Any:
    return value.tolist()
