"""The files that training reads, replaces and leaves alone."""

import pytest
from PIL import Image

import probface as pf
from probface.evaluation.sequence import Puppet
from probface.io import archive
from probface.io.annotations import write_pts


@pytest.fixture(scope="module")
def faces(tmp_path_factory, hopper, face):
    folder, puppet = tmp_path_factory.mktemp("faces"), Puppet(hopper, face.landmarks)
    for index in range(12):
        pixels, points = puppet.frame(0.37 * index, index)
        Image.fromarray(pixels).save(folder / f"{index}_1.png")
        write_pts(folder / f"{index}_1.pts", points[[36, 45, 30, 48, 54]])
    return folder


def test_a_gallery_is_spared_before_any_data_is_read(tmp_path):
    pf.Gallery("paper").save(tmp_path / "cast.npz")
    with pytest.raises(pf.ProbfaceError, match="kind 'gallery', not 'aligner'"):
        pf.train("paper", tmp_path / "absent", tmp_path / "cast.npz")
    assert pf.Gallery.load(tmp_path / "cast.npz").preset == "paper"


def test_overwriting_replaces_the_output_but_not_another_runs_checkpoint(tmp_path, faces):
    pf.Gallery().save(tmp_path / "mine.npz")
    archive.save(tmp_path / "mine.checkpoint.npz", "checkpoint", {}, {"step": 500})
    pf.train("paper", faces, tmp_path / "mine.npz", overwrite=True)
    assert len(pf.Aligner(tmp_path / "mine.npz").model.mesh.mean) == 5
    with archive.load(tmp_path / "mine.checkpoint.npz", "checkpoint") as (_, metadata):
        assert metadata["step"] == 500


def test_a_group_pattern_that_matches_nothing_trains_nothing(tmp_path, faces):
    (tmp_path / "a.toml").write_text("kind = 'mosse'\nsplit.group = '(.+)-.*'")
    with pytest.raises(pf.ProbfaceError, match="matches no image"):
        pf.train(tmp_path / "a.toml", faces, tmp_path / "mine.npz")
    assert not (tmp_path / "mine.npz").exists()
