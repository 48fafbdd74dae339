"""Finding archives, and refusing those that would exhaust memory."""

import zipfile

import numpy as np
import pytest

import probface as pf
from probface import ProbfaceError
from probface.io import archive


def test_only_compression_counts_against_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "MAX_UNPACKED", 2**20)
    archive.save(tmp_path / "plain.npz", "finder", {"zeros": np.zeros(3 * 2**20, np.uint8)}, {})
    with archive.load(tmp_path / "plain.npz", "finder") as (stored, _):
        assert stored["zeros"].size == 3 * 2**20
    np.savez_compressed(tmp_path / "packed.npz", **np.load(tmp_path / "plain.npz"))
    with pytest.raises(ProbfaceError, match=r"packed\.npz: unpacks to 3 MiB.* 1 MiB at most"):
        pf.Aligner(finder=tmp_path / "packed.npz")


def test_a_shape_that_the_data_cannot_fill_is_damage(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as file, file.open("jets.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": (2**45,)})
    with pytest.raises(ProbfaceError, match=r"is damaged.*jets\.npy is too short"):
        pf.Gallery.load(tmp_path / "a.npz")


def test_only_the_shipped_names_are_looked_up(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert all(archive.locate(name, suffix).is_file() for name in archive.SHIPPED for suffix in (".npz", ".md"))
    assert all(archive.locate(name, ".toml").is_file() for name in set(archive.SHIPPED) - {"head"})
    with pytest.raises(ProbfaceError, match="__init__: no such file, nor one of accurate, default"):
        archive.locate("__init__", ".py")  # a file in the models' folder, but no model
