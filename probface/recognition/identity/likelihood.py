"""How likely a face is to be each of some known people, or a stranger filmed beside them.

In each block, ``features = setting + person + recording``: independent, isotropic Gaussians. So everything here is
a function of inner products. Variances are shares of a clear picture's squared length, which is one.
"""

from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import logsumexp
from jaxtyping import Array, Float

from probface.inference.arrays import Numbers

# The chance that a new picture's kind of setting has nothing to do with an enrolled person's.
ELSEWHERE = 0.1
# Past this a picture says nothing, and float32 would only lose digits.
MOST_POOR = 50.0
# The share of a poor picture's added variance that lasts through a clip, and that a setting may have in common.
LASTING = 0.8


class Variances(NamedTuple):
    """The model's own parameters."""

    dof: Float[Numbers, " blocks"]  # the dimension of the space that a block's features really span
    shares: Float[Numbers, "kinds blocks 3"]  # of setting, person and recording, in each kind of setting
    common: Float[Numbers, "kinds blocks"]  # the share of that lasting variance which is the setting's own
    log_kinds: Float[Numbers, " kinds"]  # their prior
    quality: Float[Numbers, "blocks covariates+1"]  # the log variance that a poor picture adds is linear in these
    moving: Float[Numbers, " blocks"]  # the share of a recording's variance that moves within a clip

    def poor(self, covariates: Float[Numbers, "... covariates"]) -> Float[Numbers, "... blocks"]:
        xp = self.quality.__array_namespace__()
        return MOST_POOR / (1 + MOST_POOR * xp.exp(-(covariates @ self.quality[:, :-1].T + self.quality[:, -1])))


class Noise(NamedTuple):
    """What decides how far the weighted mean of some pictures is from their person, in each block."""

    poor: Float[Numbers, "... blocks"]  # their mean added variance
    spread: Float[Numbers, "... blocks"]  # their variance about the mean
    lumpiness: Float[Numbers, "... blocks"]  # the sum of their squared weights; 0 if they lack the block

    def variance(self, variances: Variances) -> Float[Array, "... kinds blocks"]:
        """Averaging removes the noise that the pictures do not share, which is their spread: none if they repeat."""
        poor, spread, lumpiness = (part[..., None, :] for part in self)
        one = variances.shares[..., 2] + poor
        return jnp.where(lumpiness > 0, jnp.maximum(one - spread, lumpiness * one), 1e6)


class Members(NamedTuple):
    """Known people: each one's mean ``x``, and the mean ``p`` of everyone else in the gallery."""

    noise: Noise
    others: Float[Numbers, "members blocks"]  # how many enter p
    xx: Float[Numbers, "members blocks"]
    xp: Float[Numbers, "members blocks"]
    pp: Float[Numbers, "members blocks"]


class Probe(NamedTuple):
    """The mean ``y`` of the pictures of a face to be named."""

    variance: Float[Numbers, "kinds blocks"]  # about its person
    poor: Float[Numbers, " blocks"]
    yy: Float[Numbers, " blocks"]
    yx: Float[Numbers, "members blocks"]
    yp: Float[Numbers, "members blocks"]


class Expected(NamedTuple):
    """A new face's setting plus person is ``N(a x + b p, doubt)``, less the noise that the setting takes over.

    The axes are alone or shared, kind, block, member. The longest comes last, where a CPU can work on many at once.
    """

    a: Float[Array, "2 kinds blocks members"]
    b: Float[Array, "2 kinds blocks members"]
    doubt: Float[Array, "2 kinds blocks members"]


def _log_normal(variances: Variances, squared: Array, variance: Array, counted: Numbers | float = 1.0) -> Array:
    """Summed over the blocks that are counted."""
    by_block = -counted * variances.dof[:, None] * (jnp.log(variance) + squared / variance) / 2
    return reduce(jnp.add, jnp.moveaxis(by_block, -2, 0))


def expectations(
    variances: Variances, members: Members, poor: Array
) -> tuple[Float[Array, "2 kinds members"], Expected, Expected]:
    """The probability of each setting; what it predicts of the member; and of a stranger in it.

    Each kind of setting is either the member's alone or the whole gallery's, and then the others tell where it lies.
    """
    others, xx, xp, pp = (part.T for part in members[1:])
    setting, person, recording = jnp.moveaxis(variances.shares, -1, 0)[..., None]
    # One lens blurs everybody alike. As far as both pictures are poor, some of their noise is the setting's.
    own_poor = members.noise.poor.T
    common = LASTING * variances.common[..., None] * jnp.minimum(own_poor, poor[:, None])
    setting = setting + common

    # Given the others, the setting is N(pull p, unsure).
    told = jnp.array([0, 1])[:, None, None, None] * others * setting
    pull = told / (told + person + recording + own_poor - common)
    unsure = setting * (1 - pull)
    own_variance = jnp.moveaxis(members.noise.variance(variances), 0, -1)
    total = unsure + person + jnp.maximum(own_variance - common, 0)

    has_block = 1.0 * (members.noise.lumpiness.T > 0)
    fit = _log_normal(variances, xx - 2 * pull * xp + pull**2 * pp, total, has_block)
    log_prior = variances.log_kinds[:, None] - jnp.log(2)
    weights = (1 - ELSEWHERE) * jax.nn.softmax(log_prior + fit, axis=(0, 1)) + ELSEWHERE * jnp.exp(log_prior)

    def sharing(shared: Array, fresh: Array | float) -> Expected:
        gain = shared / total
        return Expected(gain, pull * (1 - gain), shared * (1 - gain) + fresh - common)

    return weights, sharing(unsure + person, 0.0), sharing(unsure, person)


def log_likelihoods(variances: Variances, members: Members, probe: Probe) -> Float[Array, "2 members"]:
    """``log p(y)`` if it shows each member, and if it shows a stranger in that member's setting."""
    weights, same, stranger = expectations(variances, members, probe.poor)
    xx, xp, pp, yx, yp = (part.T for part in (*members[2:], probe.yx, probe.yp))

    def given(a: Array, b: Array, doubt: Array) -> Array:
        squared = probe.yy[:, None] - 2 * (a * yx + b * yp) + a**2 * xx + 2 * a * b * xp + b**2 * pp
        variance = jnp.maximum(doubt + probe.variance[..., None], 1e-3)
        # Fused with their inputs, the logarithms are taken one at a time, ten times slower.
        squared, variance = jax.lax.optimization_barrier((squared, variance))
        return logsumexp(_log_normal(variances, squared, variance) + jnp.log(weights), axis=(0, 1))

    return jnp.stack([given(*same), given(*stranger)])
