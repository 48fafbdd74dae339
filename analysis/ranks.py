"""Simulation-based calibration (Talts et al. 2018) of the shape model and of the paper's recogniser.

If a sampler is right, a simulated state's rank among draws from its posterior is uniform.

python analysis/ranks.py [TRIALS] [PICTURE]
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

import probface as pf
from probface.evaluation import demo
from probface.evaluation.report import Table
from probface.inference.filters import run_filter
from probface.inference.seeds import random_key
from probface.inference.state_space import Data, State, StateSpaceModel, draw_path, frame_at, path_observations

DRAWS = 9


def ranks(
    truth: StateSpaceModel, fitted: StateSpaceModel, data: Data, method: str, particles: int, trials: int
) -> np.ndarray:
    """``(trials, quantities)``: the last state's coordinates, and then its log-likelihood, which tests them jointly."""

    def trial(key: jax.Array) -> jax.Array:
        path_key, observation_key, filter_key, draw_key = jax.random.split(key, 4)
        path = draw_path(truth, path_key, data)
        seen = data._replace(**path_observations(truth, observation_key, path, data))
        history, _ = run_filter(pf.particle_filter(fitted, particles, method), filter_key, seen)
        last = frame_at(history, -1)
        draws = frame_at(last.states, jax.random.categorical(draw_key, last.log_weights, shape=(DRAWS,)))

        def quantities(state: State) -> jax.Array:
            fit = truth.log_likelihood(state, frame_at(seen, -1))
            return jnp.concatenate([*map(jnp.ravel, jax.tree.leaves(state)), fit[None]])

        return (jax.vmap(quantities)(draws) < quantities(frame_at(path, -1))).sum(0)

    data = jax.tree.map(jnp.asarray, data)
    return np.asarray(jax.lax.map(trial, jax.random.split(random_key(0, ()), trials)))


def p_value(ranks: np.ndarray) -> float:
    """The least uniform quantity's, times their number."""
    counts = np.array([np.bincount(column, minlength=DRAWS + 1) for column in ranks.T])
    return min(1.0, len(counts) * stats.chisquare(counts, axis=1).pvalue.min())


def overconfident(model: StateSpaceModel) -> StateSpaceModel:
    """A wrong variant, which counts every frame twice."""
    return model._replace(log_likelihood=lambda state, frame: 2 * model.log_likelihood(state, frame))


def shape_case(noise_factor: float = 1) -> tuple[StateSpaceModel, Data]:
    """Noisier observations than the fit's need fewer tempering steps."""
    shape = pf.ShapeModel(pf.align(demo.portrait())[0], pose_sd=0.02)
    return shape.state_space, shape.data._replace(noise=noise_factor * shape.data.noise)


def paper_case(frames: int) -> tuple[StateSpaceModel, Data]:
    gallery = pf.Gallery("paper")
    gallery.enroll("her", demo.portrait())
    model = pf.RecognitionModel(gallery)
    return model.state_space, model.simulate("her", frames, fps=5)["evidence"]


if __name__ == "__main__":
    from probface.reporting.axes import new_figure, save_plot

    count = int(sys.argv[1]) if len(sys.argv) > 1 else 300
    cases = {"shape, tempered": (*shape_case(), "tempered", 150), "paper, guided": (*paper_case(3), "guided", 1000)}
    figure, rows = new_figure(9, 3), []
    for ax, (name, (model, data, method, particles)) in zip(figure.subplots(1, 2), cases.items(), strict=True):
        right = ranks(model, model, data, method, particles, count)
        wrong = ranks(model, overconfident(model), data, method, particles, count // 5)
        rows.append([name, count, right.shape[1], f"{p_value(right):.2f}", f"{p_value(wrong):.0e}"])
        for own, label in ((right, "the model"), (wrong, "frames counted twice")):
            ax.hist(own.ravel(), np.arange(DRAWS + 2) - 0.5, density=True, histtype="step", label=label)
        ax.set(title=name, xlabel="rank")
    ax.legend()
    print(Table("Ranks", ["model", "trials", "quantities", "p-value", "counted twice"], rows))
    for picture in sys.argv[2:]:
        save_plot(figure, picture)
