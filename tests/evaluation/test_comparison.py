import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import probface as pf
from probface.evaluation.comparison import _notes, _ranked
from probface.evaluation.samplers import Account, Reference, errors
from probface.io.results import write_netcdf


def agreement(result, sampler, stretch=1.0, other="nuts"):
    smc, nuts = (result.summary.sel(sampler=name) for name in (sampler, other))
    gaps = {"mean": smc["mean"] - nuts["mean"], "sd": stretch * smc["sd"] - nuts["sd"]}
    return max((abs(gap) / np.hypot(smc[f"mcse_{key}"], nuts[f"mcse_{key}"])).max() for key, gap in gaps.items())


def test_the_samplers_agree_on_the_default_model(tmp_path, gallery, hopper, clip):
    result = pf.compare(clip(hopper, 3), gallery, frames=3, draws=400, sweep=[0.1])
    assert result.identity == "hopper" and result.evidence.probability.sel(identity="hopper").min() > 0.99
    for sampler in ("guided", "tempered"):
        assert agreement(result, sampler) < 4 < agreement(result, sampler, stretch=1.3)
    assert (
        np.ptp(result.evidence.log_evidence.sel(identity="hopper", sampler=["guided", "tempered", "nuts"]).values) < 0.3
    )
    assert result.sweep["size"].sel(sampler="bootstrap").values.tolist() == [50, 500]
    assert (result.sweep.error.sel(factor=0.1) > result.sweep.error.sel(factor=1)).all()
    write_netcdf(tmp_path / "a.nc", result.to_arviz())
    assert xr.load_datatree(tmp_path / "a.nc")["tempered"].log_scale.sizes["chain"] == 20
    assert (
        len(result.plot().axes) == 1 and len(result.plot_sweep().lines) == 4 and "error_in_equal_time" in repr(result)
    )


def test_the_papers_bootstrap_filter_is_fastest_and_ranked_last(paper_gallery, hopper):
    result = pf.compare(hopper[:, ::-1], paper_gallery, identities=1, draws=300)
    assert result.ranking.sampler[-1] == result.ranking.seconds.idxmin() == "bootstrap"
    assert result.ranking.bias.sel(sampler="bootstrap") > 0.3 > 0.1 > result.ranking.bias.sel(sampler="guided")
    assert agreement(result, "guided") < 4.5
    assert agreement(result, "guided", other="tempered") < 4.5
    assert result.summary.ess_tail.max() < 1e6
    assert np.ptp(result.evidence.log_evidence.sel(sampler=["guided", "tempered", "nuts"]).values) < 0.2
    assert "the bootstrap filter's log-evidence varies" in " ".join(result.notes)
    assert result.to_arviz().posterior.pose_parameter.attrs["units"] == "px, px, px, rad"


def test_time_buys_off_noise_but_not_bias():
    rng, reference = np.random.default_rng(0), Reference(np.array([[0.0] * 9, [2] * 9]), 0)
    cases = {"biased": (0.5, 0.1, 1e-3), "noisy": (0, 0.5, 1e-2), "slow": (0, 0.2, 1)}
    rows = [
        errors(
            Account({}, reference.moments + 2 * rng.normal(bias, noise, (400, 2, 9)), {}, {"seconds": 400 * time}),
            reference,
        )
        for bias, noise, time in cases.values()
    ]
    ranking = _ranked(
        xr.Dataset({key: ("sampler", [row[key] for row in rows]) for key in rows[0]}, {"sampler": list(cases)})
    )
    assert ranking.sampler.values.tolist() == ["noisy", "slow", "biased"]
    assert_allclose(ranking.error_in_equal_time, [0.05, 0.2, 0.5], atol=0.01)


def test_chains_in_different_modes_are_reported():
    moments = np.tile([[0.0], [1]], (4, 1, 1))
    assert _notes("a", {"nuts": Account({}, moments, {}, {"r_hat": 1.0})}) == []
    moments[0, 0] += 8
    assert "different modes" in _notes("a", {"nuts": Account({}, moments, {}, {"r_hat": 2.0})})[0]


@pytest.mark.parametrize(
    ("options", "cause"), [({"particles": 1}, "not 1$"), ({"sweep": [0]}, "positive"), ({"runs": 3}, "runs")]
)
def test_counts_are_refused_and_never_raised(gallery, hopper, options, cause):
    with pytest.raises(pf.ProbfaceError, match=cause):
        pf.compare(hopper, gallery, **options)
