"""Recordings of known people, reduced to the features that a recogniser is fitted and tested on."""

import logging
import math
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from probface.alignment.aligner import as_aligner
from probface.alignment.result import Alignment
from probface.io.files import PathLike
from probface.io.images import list_images
from probface.io.people import Recording, read_people
from probface.io.progress import progress
from probface.io.video import Frame, is_still, read_frames
from probface.recognition.features import Embedding, Stills, join, sight
from probface.recognition.following import Seen
from probface.recognition.photos import describe_main_face, main_face
from probface.recognition.quality import COVARIATES
from probface.tracking.tracker import Tracker, follow_one
from probface.training import degrade
from probface.training.recipes import Recipe

log = logging.getLogger(__name__)
CLIP_FRAMES = 30
# Poor copies teach what quality does. So many recordings of a data set get them.
DEGRADED = 600
SPOILERS = (degrade.out_of_focus, degrade.visor, degrade.sunglasses, degrade.large_sunglasses)
# A profile's "turned" covariate is above this.
PROFILE = 1.5


class Sample(NamedTuple):
    """A recording, sighted. Its clip is empty if no face was found."""

    recording: Recording
    clip: list[Seen]
    poor_copies: list[Stills]  # of its first frame: one for each of SPOILERS

    @property
    def stills(self) -> Stills:
        return join(seen.sighting.stills for seen in self.clip)

    @property
    def first(self) -> Stills:
        return self.clip[0].sighting.stills

    @property
    def is_profile(self) -> bool:
        return bool(self.first.quality[0, COVARIATES.index("turned")] > PROFILE)


# One data set's recordings, person by person.
Cast = Sequence[Sequence[Sample]]


def read_set(folder: PathLike, recipe: Recipe) -> list[Recording]:
    """A folder's recordings, less those that the recipe keeps for reporting."""
    folder = Path(folder)
    recordings = read_people(folder, recipe["person"], recipe["photos"])
    paths = (Path(folder.name, one.path.relative_to(folder)).as_posix() for one in recordings)
    kept = [one for one, path in zip(recordings, paths, strict=True) if not re.fullmatch(recipe["reserved"], path)]
    log.info("%s: %d recordings to fit on, %d reserved", folder, len(kept), len(recordings) - len(kept))
    return kept


def watch(
    recordings: Sequence[Recording], preset: str = "default", embedding: Embedding | None = None, degraded: int = 0
) -> list[Sample]:
    """The first ``degraded`` recordings also get poor copies."""
    aligner, samples = as_aligner("default"), []

    def faces(recording: Recording) -> Iterator[tuple[Frame, Alignment | None]]:
        frames = read_frames(recording.path, times=recording.times)
        if is_still(recording.path):
            return ((frame, main_face(aligner.search(frame.pixels), frame.pixels)) for frame in frames)
        return ((frame, face) for frame, face, _ in follow_one(frames, Tracker(aligner)))

    for number, recording in enumerate(progress(recordings, "finding faces")):
        found = list(islice(((frame, face) for frame, face in faces(recording) if face), CLIP_FRAMES))
        clip = [Seen(frame.time, sight(frame.pixels, face, preset, embedding)) for frame, face in found]
        copies = []
        if found and number < degraded:
            (_, pixels), face = found[0]
            for spoil in SPOILERS:
                poor = spoil(pixels, face.landmarks)
                copies.append(sight(poor, aligner.fit(poor, face.box), preset, embedding).stills)
        samples.append(Sample(recording, clip, copies))
    if missed := [sample.recording.path for sample in samples if not sample.clip]:
        log.warning("no face was found in %d of %d recordings, such as %s", len(missed), len(samples), missed[0])
    return samples


def watch_set(folder: PathLike, recipe: Recipe, embedding: Embedding | None = None) -> list[Sample]:
    return watch(read_set(folder, recipe), embedding=embedding, degraded=DEGRADED)


def cohort_images(folders: Sequence[PathLike], recipe: Recipe) -> list[Path]:
    images = [path for folder in folders for path in list_images(folder, "**/*")]
    return images[:: math.ceil(len(images) / recipe["cohort_size"]) or 1]


def read_cohort(folders: Sequence[PathLike], recipe: Recipe, embedding: Embedding | None = None) -> list[Stills]:
    """The main face of each picture. Nobody's name is needed."""
    images = progress(cohort_images(folders, recipe), "cohort")
    found = (describe_main_face(path, as_aligner("default"), embedding) for path in images)
    return [stills for stills in found if stills]
