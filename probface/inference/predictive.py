"""What a model says beside its posterior: its prior, its predictions, and each frame's likelihood."""

from collections.abc import Callable, Mapping

import jax
from jaxtyping import PRNGKeyArray, PyTree

from probface.inference.runtime import compiled
from probface.inference.state_space import (
    Data,
    Path,
    StateSpaceModel,
    complete_path,
    draw_path,
    frame_at,
    path_log_likelihood,
    path_observations,
    size_of,
)

# A predictive group keeps only the first draws that fit in so many numbers: a frame can be large.
PREDICTIVE_NUMBERS = 1_000_000


@compiled("model")
def companions(model: StateSpaceModel, key: PRNGKeyArray, paths: Path, data: Data) -> dict[str, Path]:
    """ArviZ's groups for posterior paths shaped ``(chain, draw, frame, ...)``, without their derived names."""
    chains, draws = next(iter(paths.values())).shape[:2]
    prior_key, *predictive_keys = jax.random.split(key, 3)

    def log_likelihood(path: Path) -> jax.Array:
        return path_log_likelihood(model, complete_path(model, path, data), data)

    def prior_path(key: PRNGKeyArray) -> Path:
        path = draw_path(model, key, data)
        return {name: path[name] for name in paths}

    def predict(key: PRNGKeyArray, path: Path) -> Path:
        return path_observations(model, key, complete_path(model, path, data), data)

    def each(function: Callable[..., PyTree], *draws: PyTree) -> PyTree:
        return jax.lax.map(lambda chain: jax.lax.map(lambda one: function(*one), chain, batch_size=32), draws)

    prior = each(prior_path, jax.random.split(prior_key, (chains, draws)))
    groups = {"prior": prior, "log_likelihood": {"observed": each(log_likelihood, paths)}}
    if model.observe is None:
        return groups | {"observed_data": {"observed": data}} if isinstance(data, jax.Array) else groups

    one = jax.eval_shape(predict, key, frame_at(paths, (0, 0)))
    kept = min(draws, max(1, PREDICTIVE_NUMBERS // (chains * size_of(one))))
    for name, own_key, source in zip(("prior", "posterior"), predictive_keys, (prior, paths), strict=True):
        first_draws = jax.tree.map(lambda part: part[:, :kept], source)
        groups[f"{name}_predictive"] = each(predict, jax.random.split(own_key, (chains, kept)), first_draws)
    fields = data if isinstance(data, Mapping) else data._asdict() if hasattr(data, "_asdict") else {"observed": data}
    groups["observed_data"] = {name: fields[name] for name in one}
    if len(one) == 1:  # ArviZ pairs a likelihood with its data by name
        groups["log_likelihood"] = dict.fromkeys(one, groups["log_likelihood"]["observed"])
    return groups
