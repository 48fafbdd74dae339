import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import probface as pf
from probface.io.video import Frame, write_video


def test_a_saved_gallery_is_whole_private_and_forgets(tmp_path, gallery, hopper):
    gallery.enroll("../=Zoë()", [hopper, hopper[:, ::-1]])
    gallery.save(tmp_path / "cast")
    assert [path.name for path in tmp_path.iterdir()] == ["cast"]
    assert (tmp_path / "cast").stat().st_mode & 0o777 == 0o600
    loaded = pf.Gallery.load(tmp_path / "cast")
    assert loaded.names == gallery.names
    for name in gallery:
        for ours, theirs in zip(gallery.people[name], loaded.people[name], strict=True):
            assert_array_equal(ours, theirs)
    traces = [b"collins", gallery.people["collins"].jets[0, 0].tobytes(), gallery.people["collins"].points.tobytes()]
    assert all(trace in (tmp_path / "cast").read_bytes() for trace in traces)
    loaded.remove("collins")
    loaded.save(tmp_path / "cast")
    assert not any(trace in (tmp_path / "cast").read_bytes() for trace in traces)


def test_an_empty_gallery_saves_but_recognises_nobody(tmp_path, hopper):
    pf.Gallery("paper").save(tmp_path / "a.npz")
    empty = pf.Gallery.load(tmp_path / "a.npz")
    assert (empty.preset, len(empty)) == ("paper", 0)
    with pytest.raises(pf.ProbfaceError, match="gallery is empty"):
        pf.recognize([hopper], empty)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"kind": "aligner"}, "kind 'aligner'"),
        ({"format_version": 99}, "newer format"),
        ({"features": "sift"}, "features 'sift'"),
        ({"names": ["one"]}, "damaged"),
    ],
)
def test_a_foreign_gallery_is_refused_by_name(tmp_path, gallery, change, cause):
    gallery.save(tmp_path / "cast.npz")
    arrays = dict(np.load(tmp_path / "cast.npz"))
    arrays["metadata"] = np.frombuffer(json.dumps(json.loads(arrays["metadata"].tobytes()) | change).encode(), np.uint8)
    np.savez(tmp_path / "cast.npz", **arrays)
    with pytest.raises(pf.ProbfaceError, match=f"cast.npz.*{cause}"):
        pf.Gallery.load(tmp_path / "cast.npz")


def test_damage_is_noticed(tmp_path, gallery):
    gallery.save(tmp_path / "cast.npz")
    whole = (tmp_path / "cast.npz").read_bytes()
    for content in (b"", whole[:5000], whole[:5000] + b"flip" + whole[5004:]):
        (tmp_path / "cast.npz").write_bytes(content)
        with pytest.raises(pf.ProbfaceError, match=r"cast\.npz: is damaged"):
            pf.Gallery.load(tmp_path / "cast.npz")


def test_a_still_needs_exactly_one_face_or_a_box(hopper, collins, blank, face):
    gallery, both = pf.Gallery(), np.hstack([hopper, collins])
    with pytest.raises(pf.ProbfaceError, match=r"2 faces.*box="):
        gallery.enroll("a", both)
    with pytest.raises(pf.ProbfaceError, match="image 2 of a: no face"):
        gallery.enroll("a", [hopper, blank])
    assert len(gallery) == 0
    gallery.enroll("a", both, box=face.box)
    assert pf.recognize([hopper], gallery).identity == "a"


def test_a_poor_still_is_named(tmp_path, hopper):
    cv2.imwrite(str(tmp_path / "tiny.png"), cv2.resize(hopper, None, fx=0.45, fy=0.45, interpolation=cv2.INTER_AREA))
    with pytest.warns(pf.ProbfaceWarning, match=r"tiny\.png: is a poor still: under 24 px"):
        pf.Gallery().enroll("a", tmp_path / "tiny.png")


def test_a_clip_gives_a_bounded_number_of_stills(tmp_path, hopper, clip):
    write_video(tmp_path / "a.mp4", [Frame(index / 25, pixels) for index, pixels in enumerate(clip(hopper, 70))])
    gallery = pf.Gallery()
    gallery.enroll("a", tmp_path / "a.mp4")
    assert 8 <= len(gallery.people["a"].jets) < 16


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_gallery_of_format_1_still_opens_and_matches(preset, hopper, collins):
    gallery = pf.Gallery.load(Path(__file__).parent / "data" / f"gallery-{preset}-v1.npz")
    gallery.enroll("collins", collins)
    assert gallery.preset == preset
    assert pf.recognize([hopper], gallery).probabilities["hopper"] > 0.99
