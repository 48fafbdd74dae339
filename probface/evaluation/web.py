"""Verification and clustering on photos from the web."""

from collections.abc import Sequence
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
from scipy.special import expit, log_expit

from probface.alignment.aligner import as_aligner
from probface.evaluation.report import Request, Table, interval, share
from probface.io import benchmarks
from probface.io.benchmarks import Pair
from probface.io.images import list_images
from probface.io.progress import progress
from probface.recognition.clustering import cluster as cluster_photos
from probface.recognition.features import Stills
from probface.recognition.identity.people import log_bayes_factor
from probface.recognition.identity.recogniser import shipped_recogniser
from probface.recognition.photos import describe_main_face
from probface.training.recipes import read_recipe
from probface.training.samples import cohort_images

CLUSTERED_PEOPLE, GROUP_PAIRS, GROUP_PHOTOS = 50, 2000, 3000
GROUPS = {
    "sex": lambda age, sex, group: ("male", "female")[sex],
    "age": lambda age, sex, group: (
        "18-29" if age < 30 else "30-49" if age < 50 else "50-69" if age < 70 else "70 or more"
    ),
    "ethnic group": lambda age, sex, group: ("White", "Black", "Asian", "Indian", "other")[group],
}


@cache
def _described(photo: Path) -> Stills | None:
    return describe_main_face(photo, as_aligner("default"), None)


def log_odds(pairs: Sequence[Pair]) -> np.ndarray:
    """What ``verify`` gives at even odds, with each photo read once; 0 where a face is missed."""
    sides = [(_described(pair.one), _described(pair.other)) for pair in progress(pairs, "finding faces")]
    return np.array([log_bayes_factor(shipped_recogniser(), a, b) if a and b else 0.0 for a, b in sides])


def _verification(request: Request, name: str, protocols: dict[str, list[Pair]]) -> list[Table]:
    from probface.reporting.curves import plot_reliability

    rows, reliability = [], {}
    for label, pairs in protocols.items():
        pairs = pairs[:: request.every]
        odds, same, people = log_odds(pairs), np.array([pair.same for pair in pairs]), [pair.person for pair in pairs]
        for_truth = np.where(same, odds, -odds)
        right = (for_truth > 0) + 0.5 * (for_truth == 0)
        loss = interval(-log_expit(for_truth), people, 1, 3)
        rows.append([label, len(pairs), 100 * np.mean(odds != 0), interval(right, people, digits=2), loss])
        rows[-1].append(share(expit(for_truth) < 0.01, people, digits=2))
        reliability[label] = expit(odds), same
    request.save(plot_reliability(reliability), f"reliability-{name}.png")
    header = ["pairs", "count", "both faces found, %", "right at 0.5, %", "log-loss", "wrong above 0.99, %"]
    return [Table("Verification", header, rows)]


def lfw(request: Request) -> list[Table]:
    """LFW's own pairs."""
    return _verification(request, "lfw", {"LFW": benchmarks.read_lfw_pairs(request.folder("lfw"))})


def cfp(request: Request) -> list[Table]:
    """CFP's own pairs, among the people that nothing was fitted on."""
    kinds = {"CFP frontal": "FF", "CFP frontal against profile": "FP"}
    pairs = {label: benchmarks.read_cfp_pairs(request.folder("cfp"), kind) for label, kind in kinds.items()}
    return _verification(request, "cfp", pairs)


def cluster(request: Request) -> list[Table]:
    """The photos of CFP's first 50 reporting people. A photo whose face is missed joins nobody."""
    last = benchmarks.CFP_FITTED + CLUSTERED_PEOPLE
    photos = list_images(request.folder("cfp") / "Data" / "Images", "*/*/*")
    photos = [path for path in photos if benchmarks.CFP_FITTED < int(path.parts[-3]) <= last][:: request.every]
    rows = []
    for label, chosen in {"frontal": [path for path in photos if path.parent.name == "frontal"], "all": photos}.items():
        result = cluster_photos(chosen, seed=request.seed)
        labels = -1 - np.arange(len(chosen))
        by_size = np.argsort(result.boxes[:, 2])  # of a photo's faces, the largest is written last
        labels[result.photos[by_size]] = result.labels[by_size]
        people = np.array([path.parts[-3] for path in chosen])
        found, true = (np.triu(own[:, None] == own, 1) for own in (labels, people))
        hits = (found & true).sum()
        figures = hits / max(1, found.sum()), hits / true.sum(), 2 * hits / (found.sum() + true.sum())
        rows.append([label, len(chosen), len(set(result.photos)), *(f"{figure:.3f}" for figure in figures)])
    return [Table("Clustering, by pairs", ["photos", "count", "with a face", "precision", "recall", "F1"], rows)]


def groups(request: Request) -> list[Table]:
    """False matches between strangers of one sex, age band or ethnic group, as UTKFace labels them."""
    folder, rng = request.folder("utkface"), np.random.default_rng(request.seed)
    fitted = set(cohort_images([folder], read_recipe("recogniser")))
    photos = [path for path in list_images(folder) if path not in fitted]
    photos = [photos[index] for index in rng.permutation(len(photos))[: GROUP_PHOTOS // request.every]]
    members: dict[tuple[str, str], list[Path]] = {}
    for path, (trait, value_of) in product(photos, GROUPS.items()):
        members.setdefault((trait, value_of(*map(int, path.name.split("_")[:3]))), []).append(path)

    rows = []
    for (trait, value), own in sorted(item for item in members.items() if len(item[1]) > 1):
        picks = [rng.choice(len(own), 2, replace=False) for _ in range(GROUP_PAIRS // request.every)]
        pairs = [Pair(own[one], own[other], own[one].name, False) for one, other in picks]
        odds, people = log_odds(pairs), [pair.person for pair in pairs]
        matches = share(odds > 0, people), share(expit(odds) > 0.99, people, digits=2)
        rows.append([trait, value, len(own), *matches, f"{-log_expit(-odds).mean():.3f}"])
    return [Table("Strangers, UTKFace", ["by", "group", "photos", "above 0.5, %", "above 0.99, %", "log-loss"], rows)]
