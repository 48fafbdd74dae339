"""The older deformable template matcher (Matsui et al. 2006, section 2): a point estimate on the same jets."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from probface.errors import ProbfaceError
from probface.inference.geometry import fit_similarity
from probface.inference.runtime import compiled
from probface.io.files import PathLike
from probface.io.video import VideoLike
from probface.recognition import gabor
from probface.recognition.gallery import Gallery
from probface.recognition.model import Clip, RecognitionModel, as_model
from probface.recognition.paper.frames import Frame, Motion, similarities
from probface.recognition.paper.preset import Paper

# The weight of the deformation energy against the feature similarity.
STIFFNESS = 0.05
WAVELENGTHS = 4 * 2 ** (np.arange(gabor.RESOLUTIONS) / 2)


@compiled()
def _match(frames: Frame) -> Array:
    """Each template's best score (eq. 2): first shifted whole, then point by point in shrinking steps."""
    neighbours = jnp.indices((5, 5)).reshape(2, -1).T - 2.0

    def best(frame: Frame) -> Array:
        template = frame.template.points

        def score(points: Array) -> Array:
            energy = ((fit_similarity(template, points)(template) - points) ** 2).sum(-1).mean()
            return (similarities(frame, points, Motion()) - STIFFNESS * energy / WAVELENGTHS).mean()

        def improve(points: Array, moving: Array) -> tuple[Array, None]:
            trials = points + neighbours[:, None] * moving[:, None]
            return trials[jax.vmap(score)(trials).argmax()], None

        moves = jnp.concatenate([jnp.ones((1, 9)), jnp.eye(9)])
        return score(jax.lax.scan(improve, template, jnp.concatenate([moves, moves / 2, moves / 4]))[0])

    return jax.vmap(best)(frames)


def match_clip(model: RecognitionModel, clip: Clip) -> dict[str, float]:
    if not isinstance(model.preset, Paper):
        raise ProbfaceError("template matching needs a gallery of the paper preset")
    everyone = np.arange(len(model.names))
    scores = np.mean([_match(model.preset.frames(everyone, None, seen)) for seen in clip], axis=0)
    return dict(zip(model.names, scores.tolist(), strict=False))


def match_templates(video: VideoLike, gallery: Gallery | PathLike) -> dict[str, float]:
    """Each person's match score, averaged over up to 1,000 frames. The scores are not probabilities.

    Example:
        >>> gallery, stills = pf.demo.cast("paper")
        >>> scores = pf.match_templates(pf.demo.clip(2), gallery)
        >>> max(scores, key=scores.get)
        'Grace Hopper'
    """
    model = as_model(gallery, None)
    return match_clip(model, model.watch(video))
