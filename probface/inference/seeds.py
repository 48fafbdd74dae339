"""From a user's seed to random numbers that belong to one face, clip or data set."""

import hashlib
from collections.abc import Sequence
from numbers import Integral

import jax
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

from probface.errors import ProbfaceError

Seed = int | Sequence[int] | np.random.Generator | np.random.BitGenerator | np.random.SeedSequence | jax.Array | None


def as_number(seed: Seed) -> int:
    """The whole number that stands for a seed. Results record it, so that even a run with ``None`` can be repeated."""
    if isinstance(seed, jax.Array) and jax.dtypes.issubdtype(seed.dtype, jax.dtypes.prng_key):
        seed = jax.random.key_data(seed)
    try:
        rng = np.random.default_rng(seed.tolist() if isinstance(seed, jax.Array) else seed)
    except TypeError, ValueError:
        raise ProbfaceError(
            f"seed must be a whole number from 0, None, a generator or a JAX key, not {seed!r}"
        ) from None
    return int(seed) if isinstance(seed, Integral) else int(rng.integers(2**63))


def generator(seed: Seed, subject: PyTree) -> np.random.Generator:
    """Random numbers that depend on their subject too, so that two faces under one seed get independent draws."""
    digest = hashlib.blake2b(digest_size=16)
    for array in jax.tree.leaves(subject):
        digest.update(np.asarray(array).tobytes())
    return np.random.default_rng([int.from_bytes(digest.digest()), as_number(seed)])


def random_key(seed: Seed, subject: PyTree) -> PRNGKeyArray:
    # On a CPU, Philox draws for one key a particle twice as fast as JAX's default generator.
    return jax.random.key(generator(seed, subject).integers(2**32, dtype=np.uint32), impl="philox4x32")
