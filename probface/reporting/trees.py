"""Plain arrays to ArviZ trees that survive netCDF."""

import json
from collections.abc import Mapping

import numpy as np
import xarray as xr
from arviz_base import dict_to_dataset

from probface.inference.labels import POSE_UNITS, Labels

Groups = Mapping[str, Mapping[str, np.ndarray]]
UNSAMPLED = {"constant_data", "observed_data"}


def to_tree(groups: Groups, labels: Labels, attrs: Mapping[str, object]) -> xr.DataTree:
    """Arrays are ``(chain, draw, ...)``, except in the groups of data."""
    tree = xr.DataTree.from_dict({name: _dataset(name, arrays, labels) for name, arrays in groups.items()})
    # netCDF attributes are numbers or text; anything else goes in as JSON.
    tree.attrs = {
        key: value if _is_plain(value) else json.dumps(value, default=_listed) for key, value in attrs.items()
    }
    return tree


def _dataset(group: str, arrays: Mapping[str, np.ndarray], labels: Labels) -> xr.Dataset:
    dataset = dict_to_dataset(
        dict(arrays),
        dims={name: list(dims) for name, dims in labels.dims.items()},
        coords={dim: np.asarray(values) for dim, values in labels.coords.items()},
        sample_dims=[] if group in UNSAMPLED else ["chain", "draw"],
        check_conventions=False,
        skip_event_dims=group == "log_likelihood",
    )
    # As a second coordinate, the units would stop ArviZ from summarising a pose together with anything else.
    if "pose_parameter" in dataset.dims:
        dataset["pose_parameter"].attrs["units"] = ", ".join(POSE_UNITS.values())
    return dataset


def _is_plain(value: object) -> bool:
    return isinstance(value, str | float) or (type(value) is int and abs(value) < 2**63)


def _listed(value: np.ndarray | np.generic) -> object:
    return value.tolist()
