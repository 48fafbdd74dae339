"""A state-space model, written for one particle and one frame. Every sampler reads it through this module."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, PyTree

from probface.errors import ProbfaceError
from probface.inference.arrays import Numbers
from probface.inference.runtime import check_count, check_total, compiled
from probface.inference.seeds import Seed, random_key

if TYPE_CHECKING:
    from numpyro.distributions import Distribution

State = dict[str, Numbers]
Path = dict[str, Numbers]  # states along a leading time axis
type Frame = PyTree
type Data = PyTree  # frames along a leading time axis
# A distribution for each name. A function in its place is given the names before it, and returns one.
Law = Mapping[str, "Distribution | Callable[[State], Distribution]"]


class StateSpaceModel(NamedTuple):
    """``x_1 ~ initial(frame_1)``, ``x_t ~ transition(x_t-1, frame_t)``, and ``log_likelihood(x_t, frame_t)``.

    Attributes:
        proposal: ``(state, frame) -> law``, for guided filters. Names that it leaves out follow the transition.
        observe: ``(state, frame) ->`` the distribution of the frame, or a law of some of its fields; for simulation.
        initial_proposal: ``(frame) -> law``, the proposal for the first frame.

    Example:
        >>> import numpyro.distributions as dist
        >>> model = pf.StateSpaceModel(
        ...     initial=lambda frame: {"level": dist.Normal(0.0, 1.0)},
        ...     transition=lambda state, frame: {"level": dist.Normal(state["level"], 0.1)},
        ...     log_likelihood=lambda state, frame: dist.Normal(state["level"], 0.5).log_prob(frame),
        ...     observe=lambda state, frame: dist.Normal(state["level"], 0.5),
        ... )
        >>> path, data = model.simulate(50, seed=0)
        >>> path["level"].shape, data.shape
        ((50,), (50,))
    """

    initial: Callable[[Frame], Law]
    transition: Callable[[State, Frame], Law]
    log_likelihood: Callable[[State, Frame], ArrayLike]
    proposal: Callable[[State, Frame], Law] | None = None
    observe: Callable[[State, Frame], "Distribution | Law"] | None = None
    initial_proposal: Callable[[Frame], Law] | None = None

    def simulate(self, data: Data | int, seed: Seed = 0) -> tuple[Path, Data]:
        """A path from the prior, and ``data`` with its observed part drawn anew. A number stands for so many frames."""
        if self.observe is None:
            raise ProbfaceError("simulation needs a model with observe=")
        if isinstance(data, int):
            data = jnp.zeros(check_count("frames", data, 1, 10**8))
        frames = count_frames(data)
        key = random_key(seed, data)
        check_total(f"{frames:,} frames", frames * state_size(self, data) + size_of(data))
        return jax.device_get(_simulate(self, key, data))

    def log_density(self, path: Path, data: Data) -> Float[Array, ""]:
        """``log p(path, data)``. Names with a ``Delta`` distribution may be left out."""
        path = complete_path(self, path, data)
        return path_log_prior(self, path, data) + path_log_likelihood(self, path, data).sum()

    def numpyro_model(self, data: Data) -> Path:
        """The whole path in NumPyro: a site for each name, shaped ``(frames, ...)``. It returns them."""
        from probface.inference.nuts import path_model

        return path_model(self, data)


# One frame


def prior_law(model: StateSpaceModel, parent: State | None, frame: Frame) -> Law:
    return model.initial(frame) if parent is None else model.transition(parent, frame)


def guide_law(model: StateSpaceModel, parent: State | None, frame: Frame) -> Law:
    """What the model proposes in place of its prior: perhaps nothing."""
    if parent is None:
        return model.initial_proposal(frame) if model.initial_proposal else {}
    return model.proposal(parent, frame) if model.proposal else {}


def proposed_law(prior: Law, guide: Law) -> Law:
    """Names that the guide leaves out follow the prior."""
    return {**guide, **{name: part for name, part in prior.items() if name not in guide}}


def resolve(law: Law, name: str, state: State) -> "Distribution":
    part = law[name]
    return part if hasattr(part, "log_prob") else part(state)


def is_derived(distribution: "Distribution") -> bool:
    """Whether a name is a function of the others, such as a sufficient statistic."""
    from numpyro.distributions import Delta

    return isinstance(distribution, Delta)


def draw(key: PRNGKeyArray, law: Law, given: State | None = None) -> State:
    """Draw each name in turn, other than those given."""
    state = dict(given or {})
    keys = jax.random.split(key, len(law)) if len(law) > 1 else [key]
    for name, own in zip(law, keys, strict=False):
        if name not in state:
            state[name] = jnp.asarray(resolve(law, name, state).sample(own))
    return state


def free_part(law: Law, state: State) -> State:
    return {name: state[name] for name in law if not is_derived(resolve(law, name, state))}


def complete(law: Law, free: State) -> State:
    """Add the derived names. They use no random numbers, so any key serves."""
    return draw(jax.random.key(0), law, free)


def log_prob(law: Law, state: State) -> Float[Array, ""]:
    distributions = {name: resolve(law, name, state) for name in law}
    terms = [own.log_prob(state[name]).sum() for name, own in distributions.items() if not is_derived(own)]
    return jnp.asarray(sum(terms, 0.0))


def log_likelihood(model: StateSpaceModel, state: State, frame: Frame) -> Float[Array, ""]:
    return jnp.sum(model.log_likelihood(state, frame))


def observation(model: StateSpaceModel, key: PRNGKeyArray, state: State, frame: Frame) -> State:
    """The observed fields of a frame, drawn anew; a frame that is one array is called ``observed``."""
    assert model.observe is not None
    law = model.observe(state, frame)
    return draw(key, law if isinstance(law, Mapping) else {"observed": law})


def state_shapes(model: StateSpaceModel, data: Data) -> dict[str, tuple[int, ...]]:
    """The shape of each name in a state, once the parts of the model are seen to fit together."""
    drawn = _draw_each_part.eval_shape(model, data)
    shapes = {part: {name: value.shape for name, value in state.items()} for part, state in drawn.items()}
    for part in ("transition", "proposal", "initial_proposal"):
        if shapes[part] != shapes["initial"]:
            raise ProbfaceError(
                f"{part} gives the names and shapes {shapes[part]}, but initial gives {shapes['initial']}"
            )
    return shapes["initial"]


def state_size(model: StateSpaceModel, data: Data) -> int:
    return sum(map(math.prod, state_shapes(model, data).values()))


@partial(jax.jit, static_argnames="model")  # never run: jit only remembers the trace
def _draw_each_part(model: StateSpaceModel, data: Data) -> dict[str, State]:
    frame, key = frame_at(data, 0), jax.random.key(0)
    first = _checked_draw("initial", key, model.initial(frame))
    drawn = {"initial": first, "transition": _checked_draw("transition", key, model.transition(first, frame))}
    for name, parent in (("initial_proposal", None), ("proposal", first)):
        drawn[name] = first | _checked_draw(name, key, guide_law(model, parent, frame))
    return drawn


def _checked_draw(part: str, key: PRNGKeyArray, law: Law) -> State:
    if not (isinstance(law, Mapping) and all(map(callable, law.values()))):
        raise ProbfaceError(f"{part} must return a dict from names to NumPyro distributions")
    return draw(key, law)


# Whole paths


def count_frames(data: Data) -> int:
    lengths = {jnp.shape(part)[:1] for part in jax.tree.leaves(data)}
    if len(lengths) != 1 or lengths <= {(), (0,)}:
        raise ProbfaceError(f"data needs arrays that all start with one time axis; theirs start with {sorted(lengths)}")
    return lengths.pop()[0]


def size_of(tree: PyTree) -> int:
    return sum(part.size for part in jax.tree.leaves(tree))


def frame_at(tree: PyTree, index: object) -> PyTree:
    """Index every array alike."""
    return jax.tree.map(lambda part: part[index], tree)


def repeated(frame: Frame, frames: int) -> Data:
    """One frame as a clip, in single precision."""
    return jax.tree.map(lambda part: np.broadcast_to(np.float32(part), (frames, *np.shape(part))), frame)


def prepend(first: PyTree, rest: PyTree) -> PyTree:
    return jax.tree.map(lambda one, others: jnp.concatenate([one[None], others]), first, rest)


def like(state: State, model: State) -> State:
    """The state in another's number types, as a loop needs them."""
    return {name: state[name].astype(part.dtype) for name, part in model.items()}


def draw_path(model: StateSpaceModel, key: PRNGKeyArray, data: Data, given: Path | None = None) -> Path:
    """A path from the prior, with the given names held."""
    inputs = jax.random.split(key, count_frames(data)), data, given

    def step(parent: State, now: tuple[PRNGKeyArray, Frame, State | None]) -> tuple[State, State]:
        key, frame, held = now
        state = like(draw(key, model.transition(parent, frame), held), parent)
        return state, state

    key, frame, held = frame_at(inputs, 0)
    first = draw(key, model.initial(frame), held)
    _, rest = jax.lax.scan(step, first, frame_at(inputs, slice(1, None)))
    return prepend(first, rest)


def complete_path(model: StateSpaceModel, path: Path, data: Data) -> Path:
    law = model.initial(frame_at(data, 0))
    free = {name: jnp.asarray(path[name]) for name in free_names(model, data)}
    return free if len(free) == len(law) else draw_path(model, jax.random.key(0), data, free)


def free_names(model: StateSpaceModel, data: Data) -> list[str]:
    """The names that are random, in the order of the first law."""

    def first() -> State:
        law = model.initial(frame_at(data, 0))
        return free_part(law, draw(jax.random.key(0), law))

    free = jax.eval_shape(first)
    return [name for name in model.initial(frame_at(data, 0)) if name in free]


def path_log_prior(model: StateSpaceModel, path: Path, data: Data) -> Float[Array, ""]:
    def later(parent: State, state: State, frame: Frame) -> Array:
        return log_prob(model.transition(parent, frame), state)

    first = log_prob(model.initial(frame_at(data, 0)), frame_at(path, 0))
    if count_frames(data) == 1:
        return first
    before, after = slice(None, -1), slice(1, None)
    return first + jax.vmap(later)(frame_at(path, before), frame_at(path, after), frame_at(data, after)).sum()


def path_log_likelihood(model: StateSpaceModel, path: Path, data: Data) -> Float[Array, " frames"]:
    return jax.vmap(lambda state, frame: log_likelihood(model, state, frame))(path, data)


def path_observations(model: StateSpaceModel, key: PRNGKeyArray, path: Path, data: Data) -> Path:
    keys = jax.random.split(key, count_frames(data))
    return jax.vmap(lambda *one: observation(model, *one))(keys, path, data)


@compiled("model")
def _simulate(model: StateSpaceModel, key: PRNGKeyArray, data: Data) -> tuple[Path, Data]:
    path_key, observation_key = jax.random.split(key)
    path = draw_path(model, path_key, data)
    observed = path_observations(model, observation_key, path, data)
    if isinstance(data, Mapping):
        return path, {**data, **observed}
    return path, data._replace(**observed) if hasattr(data, "_fields") else observed["observed"]
