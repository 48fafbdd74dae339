"""Fit the 3D head behind yaw, pitch and roll.

    python analysis/head.py DATA models/head.npz

Its form comes from 300-W's training labels by factorisation (Tomasi and Kanade 1992), which leaves its depth open.
Pointing'04's people 1-5 settle that, and show how far a head's own form moves the angles.
"""

import sys
from pathlib import Path

import numpy as np

import probface as pf
from probface.alignment.head import Head, angles, cameras
from probface.alignment.shape import mirror_order, procrustes
from probface.evaluation.head_pose import asked, find_heads, moderate
from probface.io import archive, benchmarks

ROUNDS = 30
# The sd of the points' depths in mesh units, at which the gain for yaw comes out near one.
DEPTH = 0.15


def factorise(shapes: np.ndarray) -> Head:
    """Alternate between each face's camera and the points' depths, which are held symmetric."""
    mean, _ = procrustes(shapes)
    order = mirror_order(mean)
    mean, upright = procrustes(np.concatenate([shapes, shapes[:, order] * (-1, 1)]))
    # The first guess is a cylinder.
    head = Head(np.column_stack([mean, 2 * mean[:, 0] ** 2]), np.ones(68), np.ones(2), np.zeros(2), np.zeros(2))
    for _ in range(ROUNDS):
        centre = np.average(head.points, 0, head.weights)
        centred = upright - np.average(upright, 1, head.weights)[:, None]
        seen = cameras(head, upright)
        flat = centred - (head.points - centre)[:, :2] @ seen[..., :2].mT
        # Turns show depth best: opening the mouth looks too much like a nod.
        depth = seen[:, 0, 2] @ flat[..., 0] / (seen[:, 0, 2] @ seen[:, 0, 2])
        misfit = ((flat - depth[:, None] * seen[:, None, :, 2]) ** 2).mean((0, 2))
        depth = (depth + depth[order]) / 2
        weights = 1 / (misfit + np.median(misfit))
        head = head._replace(
            points=np.column_stack([mean, DEPTH * depth / depth.std()]), weights=weights / weights.max()
        )
    return head


def calibrate(head: Head, landmarks: np.ndarray, truths: np.ndarray, people: np.ndarray) -> Head:
    """Gains and pitch's offset by least squares; the sds from each person when left out. Yaw needs no offset."""
    fitted = angles(head, landmarks)[:, :2]

    def fit(kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        yaw, pitch = fitted[kept].T
        slope, offset = np.polyfit(pitch, truths[kept, 1], 1)
        return np.array([yaw @ truths[kept, 0] / (yaw @ yaw), slope]), np.array([0, offset])

    errors = []
    for person in np.unique(people):
        gains, offsets = fit(people != person)
        errors.append((fitted * gains + offsets - truths)[people == person])
    print("mean absolute error of a person left out:", abs(np.concatenate(errors)).mean(0))
    gains, offsets = fit(people > 0)
    return head._replace(gains=gains, offsets=offsets, sds=np.sqrt((np.concatenate(errors) ** 2).mean(0)))


if __name__ == "__main__":
    data, out = map(Path, sys.argv[1:])
    head = factorise(np.array([face.points for face in benchmarks.read_300w(data / "300w", "train")]))
    photos = moderate(benchmarks.read_pointing04(data / "pointing04"))
    found = find_heads(pf.Aligner(), [photo for photo in photos if photo.person <= benchmarks.POINTING_FITTED])
    columns = zip(*((face.landmarks, asked(photo), photo.person) for photo, face in found), strict=True)
    head = calibrate(head, *map(np.array, columns))
    print("gains", head.gains, "offsets", head.offsets, "sds", head.sds)
    archive.save(out, "head", head._asdict(), {})
