"""Drawing features from the identity model."""

import numpy as np
from jaxtyping import Float

from probface.recognition.identity.likelihood import expectations
from probface.recognition.identity.model import Frame
from probface.recognition.identity.recogniser import Vectors


def simulate_stay(
    frame: Frame,
    keeps: Float[np.ndarray, " frames"],
    renewed: Float[np.ndarray, "frames blocks"],
    rng: np.random.Generator,
) -> Vectors:
    """Frames of the first slot's person. A block's noise spans ``dof`` dimensions, among them the gallery's two."""
    settings, same, _ = expectations(frame.variances, frame.slots.members, frame.poor)
    weights = np.asarray(settings[..., 0], float)
    shared, kind = np.unravel_index(rng.choice(weights.size, p=weights.ravel() / weights.sum()), weights.shape)
    a, b, doubt = np.asarray(same)[:, shared, kind, :, 0]
    lasting, others = np.asarray(frame.lasting(frame.poor))[kind], frame.slots.members.others[0]

    blocks = []
    for index, (means, total) in enumerate(zip(frame.slots.means, frame.slots.totals, strict=True)):
        x, dof = means[0], float(frame.variances.dof[index])
        p = (total - x) / max(others[index], 1)
        span = np.linalg.qr(np.column_stack([x, p, rng.normal(size=(len(x), round(dof)))]))[0][:, : round(dof)]
        lasting_noise, *noises = rng.normal(size=(len(keeps) + 1, span.shape[1])) @ span.T / np.sqrt(span.shape[1])
        z = a[index] * x + b[index] * p + np.sqrt(doubt[index] + lasting[index]) * lasting_noise
        moving = [np.sqrt(frame.moving[index]) * noises[0]]
        for keep, variance, noise in zip(keeps[1:], renewed[1:, index], noises[1:], strict=True):
            moving.append(keep * moving[-1] + np.sqrt(variance) * noise)
        blocks.append(np.array(z + moving, np.float32))
    return tuple(blocks)
