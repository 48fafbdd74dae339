"""Every protocol by name."""

from collections.abc import Callable

from probface.evaluation import (
    alignment_paper,
    crossings,
    finding,
    footage,
    head_pose,
    identities,
    landmarks,
    recognition_paper,
    robustness,
    steadiness,
    web,
)
from probface.evaluation.report import Request, Table

PROTOCOLS: dict[str, Callable[[Request], list[Table]]] = {
    "300w": landmarks.common_300w,
    "bioid": landmarks.bioid,
    "private": landmarks.private_300w,
    "wflw": landmarks.wflw,
    "finder": finding.finder,
    "head-pose": head_pose.head_pose,
    "robustness": robustness.robustness,
    "ablation": robustness.ablation,
    "steadiness": steadiness.steadiness,
    "smoothing": steadiness.smoothing,
    "crossings": crossings.crossings,
    "figure2": alignment_paper.figure2,
    "figure3": alignment_paper.figure3,
    "plug-in": alignment_paper.plug_in,
    "vidtimit": identities.vidtimit,
    "london": identities.london,
    "open-set": identities.open_set,
    "pointing04": identities.pointing04,
    "lfw": web.lfw,
    "cfp": web.cfp,
    "cluster": web.cluster,
    "groups": web.groups,
    "grid": footage.grid,
    "tables": recognition_paper.tables,
    "samplers": recognition_paper.samplers,
}
# The pictures that a protocol writes, so that they can be checked before it starts.
PICTURES = {
    "figure2": "figure2-*.png",
    "figure3": "figure3-*.png",
    "open-set": "reliability.png",
    "lfw": "reliability-lfw.png",
    "cfp": "reliability-cfp.png",
}
