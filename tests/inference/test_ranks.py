"""Simulation-based calibration in brief; analysis/ranks.py runs it in full."""

import pytest
from ranks import overconfident, p_value, paper_case, ranks, shape_case


@pytest.mark.parametrize(
    ("case", "method", "particles"),
    [(lambda: shape_case(noise_factor=1000), "tempered", 100), (lambda: paper_case(1), "guided", 300)],
    ids=["shape", "paper"],
)
def test_ranks_are_uniform_and_an_overconfident_models_are_not(case, method, particles):
    model, data = case()
    assert p_value(ranks(model, model, data, method, particles, 100)) > 0.01
    assert p_value(ranks(model, overconfident(model), data, method, particles, 60)) < 1e-4
