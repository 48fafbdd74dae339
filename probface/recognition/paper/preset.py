"""The paper preset: one filter for each identity, whose evidences multiply over the frames (eq. 9)."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree
from scipy.special import softmax

from probface.inference import sharing
from probface.inference.runtime import check_total
from probface.inference.state_space import StateSpaceModel, frame_at, repeated
from probface.recognition import gabor
from probface.recognition.features import Stills
from probface.recognition.following import Following, Options, Seen, Step
from probface.recognition.paper import batch
from probface.recognition.paper.frames import (
    CHANNELS,
    GRID,
    POINTS,
    Frame,
    Template,
    frames_for,
    in_image,
    tracked_pose,
)
from probface.recognition.paper.model import Priors

PARTICLES = {"bootstrap": 3600, "guided": 1800, "tempered": 500}


class Paper(NamedTuple):
    people: list[Stills]
    templates: Template
    priors: Priors

    def particles(self, options: Options) -> int:
        return PARTICLES[_method(options)] if options.particles is None else options.particles

    def frames(self, identities: np.ndarray, before: Seen | None, now: Seen) -> Frame:
        """The frame for each of these identities, padded to one of few counts."""
        chosen = frame_at(self.templates, np.resize(identities, sharing.bucket(len(identities))))
        window, earlier = now.sighting.window, before or now
        poses = tracked_pose(window), tracked_pose(earlier.sighting.window)
        return frames_for(chosen, window.pixels, window.points, *poses, np.float32(now.time - earlier.time))

    def frame(self, identity: int, before: Seen | None, now: Seen) -> Frame:
        return frame_at(jax.device_get(self.frames(np.array([identity]), before, now)), 0)

    def follower(self, model: StateSpaceModel, options: Options, prior: np.ndarray) -> Step:
        everyone, count, is_batch = np.arange(len(self.people)), self.particles(options), options.method == "mcmc"
        model = batch.without_adaptation(model) if is_batch else model
        plan = sharing.plan(model, len(everyone), count, _method(options), options.resampling)
        check_total(f"{options.runs:,} runs of {count:,} particles each", options.runs * len(everyone) * count * 28)
        learned = [batch.enrolment_draws(self, count, options.seed + run) for run in range(options.runs * is_batch)]
        with np.errstate(divide="ignore"):
            log_prior = np.log(prior[:-1])

        def advance(
            run: int, key: PRNGKeyArray, bank: sharing.Bank | None, frames: Frame
        ) -> tuple[sharing.Bank, sharing.Figures]:
            if not is_batch:
                return sharing.advance(plan, key, bank, frames, log_prior)
            # Each frame starts afresh, and only its evidence is carried on.
            fresh, figures = sharing.advance(plan, key, None, batch.Frame(frames, learned[run]), log_prior)
            return fresh._replace(log_evidence=fresh.log_evidence + (bank.log_evidence if bank else 0)), figures

        def step(keys: list[PRNGKeyArray], before: Following | None, now: Seen) -> Following:
            frames = self.frames(everyone, before and before.seen, now)
            olds = before.filters if before else [None] * len(keys)
            banks, figures = zip(*(advance(run, key, olds[run], frames) for run, key in enumerate(keys)), strict=True)
            probabilities = softmax([log_prior + bank.log_evidence for bank in banks], axis=1)
            return Following(now, np.pad(probabilities, ((0, 0), (0, 1))), np.array(figures), False, list(banks))

        return step

    def draw(self, belief: Following, run: int, who: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        drawn: dict[str, np.ndarray] = {}
        for identity in np.unique(who):
            states, log_weights = sharing.particles_of(belief.filters[run], identity)
            chosen = rng.choice(len(log_weights), (who == identity).sum(), p=softmax(log_weights.astype(float)))
            own = frame_at(states, chosen)
            own |= {"particle": chosen, "points": in_image(own, frame_at(self.templates, identity))}
            for name, part in own.items():
                drawn.setdefault(name, np.empty((len(who), *part.shape[1:]), part.dtype))[who == identity] = part
        return drawn

    def simulate(self, model: StateSpaceModel, identity: int, frames: int, fps: float, seed: int) -> dict[str, PyTree]:
        """In a window that stands still, so that the image's pixels are the window's."""
        template, pose = (
            frame_at(self.templates, identity),
            np.array([0, gabor.MESH_IN_WINDOW.shift.imag, abs(gabor.MESH_IN_WINDOW.factor), 0]),
        )
        maps, sag = np.zeros((POINTS, GRID, GRID, CHANNELS)), np.zeros((2, POINTS, gabor.RESOLUTIONS))
        blank = Frame(maps, sag, template.points, template, pose, pose, 1 / fps)
        data = repeated(blank, frames)
        path, evidence = model.simulate(data, seed)
        return {**path, "points": in_image(path, template), "evidence": evidence}


def _method(options: Options) -> str:
    return "tempered" if options.tempered else "guided" if options.guided else "bootstrap"
