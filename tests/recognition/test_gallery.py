import json
import unicodedata
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import probface as pf
from probface.io.video import Frame, write_video


def test_a_saved_gallery_is_whole_private_and_forgets(tmp_path, gallery, hopper):
    gallery.enroll("../=Zoë()", [hopper, hopper[:, ::-1]])
    gallery.save(tmp_path / "cast")
    assert [path.name for path in tmp_path.iterdir() if path.stat().st_size] == ["cast"]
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
        ({"networks": {"learned": "older", "embeddings": None}}, "network 'older'"),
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


@pytest.mark.parametrize(("images", "stills"), [(3, 3), (33, 32), (65, 32)])
def test_a_folder_gives_as_many_stills_as_it_may(tmp_path, hopper, face, images, stills):
    for number in range(images):
        cv2.imwrite(str(tmp_path / f"{number}.bmp"), hopper)
    gallery = pf.Gallery()
    gallery.enroll("a", tmp_path, box=face.box)
    assert len(gallery.people["a"].jets) == stills


def test_spellings_of_a_name_are_one_person(hopper):
    gallery = pf.Gallery()
    for name in ("José K ", unicodedata.normalize("NFD", "José K"), "José\xa0K"):
        gallery.enroll(name, hopper)
    assert {name: len(stills.jets) for name, stills in gallery.people.items()} == {"José K": 3}
    gallery.remove(" José K")
    assert gallery.names == []


def test_edits_at_once_all_survive(tmp_path, gallery):
    path = tmp_path / "cast.npz"
    gallery.save(path)

    def change(name):
        with pf.Gallery.edit(path) as shared:
            if name == "collins":
                shared.remove(name)
            else:
                shared.add(name, gallery.people["hopper"])

    with ThreadPoolExecutor(9) as pool:
        list(pool.map(change, [*"abcd", "collins", *"efgh"]))
    assert sorted(pf.Gallery.load(path)) == [*"abcdefgh", "hopper"]


def test_an_edit_creates_the_file_and_one_that_fails_changes_nothing(tmp_path, hopper):
    path = tmp_path / "cast.npz"
    with pf.Gallery.edit(path, preset="paper") as gallery:
        gallery.enroll("ada", hopper)
    with pytest.raises(KeyError), pf.Gallery.edit(path) as gallery:
        gallery.remove("ada")
        raise KeyError
    kept = pf.Gallery.load(path)
    assert (kept.preset, kept.names) == ("paper", ["ada"])


def test_a_stale_gallery_does_not_bring_back_a_removed_person(tmp_path, gallery):
    path = tmp_path / "cast.npz"
    gallery.save(path)
    stale = pf.Gallery.load(path)
    gallery.remove("collins")
    gallery.save(path)
    with pytest.raises(pf.ProbfaceError, match="has changed since"):
        stale.save(path)
    assert pf.Gallery.load(path).names == ["hopper"]
    stale.save(path, overwrite=True)
    assert pf.Gallery.load(path).names == ["hopper", "collins"]
