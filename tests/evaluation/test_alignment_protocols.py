"""Every alignment protocol, on a tiny data folder of two portraits that the accurate aligner labels."""

import numpy as np
import pytest
from PIL import Image
from skimage import data as samples

import probface as pf
from probface.evaluation import alignment_paper, sequence
from probface.evaluation.landmarks import WFLW_INNER
from probface.evaluation.protocols import PROTOCOLS
from probface.evaluation.report import Request
from probface.evaluation.sequence import Puppet
from probface.io import benchmarks, datasets
from probface.io.annotations import write_pts
from probface.io.video import Frame, write_video
from probface.training import filters
from probface.training.augment import Portrait
from probface.training.expressions import jaw_dropped


def save(path, pixels, points=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    if points is not None:
        write_pts(path.with_suffix(".pts"), points)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, hopper, collins, blank):
    folder = tmp_path_factory.mktemp("data")
    puppets = [Puppet(photo, pf.align(photo, "accurate")[0].landmarks) for photo in (hopper, collins)]
    shots = [puppets[index % 2].frame(0.37 * index, index) for index in range(24)]

    for index, (pixels, points) in enumerate(shots[:4]):
        save(folder / "300w" / "test" / f"{index}.png", pixels, points)
    # BioID numbers its first pixel 0. The last picture has no face, whatever its labels say.
    for index, (pixels, points) in enumerate([*shots[:3], (blank, shots[0].points)]):
        own = np.zeros((20, 2))
        own[benchmarks.SHARED_BIOID] = points[benchmarks.SHARED_OURS]
        save(folder / "bioid" / f"{index}.png", pixels, own - 1)
    for person, (pixels, points) in enumerate(shots, start=9):
        save(folder / "imm" / f"{person}-1m.png", pixels, points[::3])

    # Each scene holds one face; the labels add one that is not there and one too small to count.
    names = [name for name in map(str, range(40)) if datasets.lottery(name) >= 0.75][:2]
    lines = ["image,x,y,width,height"]
    for name, (pixels, points) in zip(names, shots, strict=False):
        save(folder / "scenes" / f"{name}.png", pixels)
        box = np.r_[points.min(0), np.ptp(points, axis=0)]
        lines.append(f"{name}.png,{','.join(map(str, box))}")
    lines += [f"{names[0]}.png,0,0,45,45", f"{names[0]}.png,200,200,20,20"]
    (folder / "scenes" / "faces.csv").write_text("\n".join(lines))
    save(folder / "face-free" / "brick.png", samples.brick())
    save(folder / "face-free" / "mislaid.png", hopper)

    for index, (pixels, points) in enumerate(shots[:2]):
        save(folder / "300w" / "private" / f"{index}.png", pixels, points)
        save(folder / "fddb" / f"{index}.png", pixels)
        save(folder / "london" / "neutral" / f"{index}.png", (hopper, collins)[index])
    (folder / "fddb" / "faces.csv").write_text("image,x,y,width,height\n0.png,60,60,120,120\n1.png,0,0,30,30")
    for name in ("person06100+0+0", "person06101+0+45", "person06102+0+90", "person01100+0+0"):
        save(folder / "pointing04" / "Person06" / f"{name}.png", shots[0].pixels)
    theirs = np.zeros((98, 2))
    theirs[[*range(51, 60), 60, 64, 68, 72, *range(76, 96)]] = shots[0].points[WFLW_INNER]
    for is_reserved in (False, True):
        name = next(name for name in map(str, range(40)) if (datasets.lottery(name) >= 0.8) == is_reserved)
        save(folder / "wflw" / f"{name}.png", shots[0].pixels, theirs)

    (folder / "grid").mkdir()
    smiling = Portrait(puppets[1].pixels, puppets[1].points)
    talk = [jaw_dropped(smiling, 0.15 * (1 + np.sin(index / 2))).pixels for index in range(20)]
    frames = [Frame(index / 25, np.dstack([pixels] * 3)) for index, pixels in enumerate(talk)]
    write_video(folder / "grid" / "talk.mp4", frames)
    (folder / "grid" / "talk.mp4").rename(folder / "grid" / "talk.mpg")
    return folder


@pytest.fixture
def run(folder, tmp_path):
    def rows(protocol, **options):
        """The rows of all its tables by name, with the first number of each cell."""
        tables = PROTOCOLS[protocol](Request(folder, tmp_path, **options))
        assert all(len(row) == len(table.header) for table in tables for row in table.rows)
        return {name: [number(cell) for cell in cells] for table in tables for name, *cells in table.rows}

    return rows


def number(cell):
    return float(str(cell).split()[0]) if cell != "" else None


def test_300w(run):
    rows = {name: value for name, [value] in run("300w").items()}
    assert (rows["faces"], rows["found, %"]) == (4, 100)
    assert 1 < rows["NME, %"] < 2.5
    assert (
        50
        < rows["inside the 50% ellipses, %"]
        < rows["inside the 90% ellipses, %"]
        <= rows["inside the 99% ellipses, %"]
    )
    assert rows["eye distance inside its 90% interval, %"] == 100
    assert rows["negative log-likelihood a point"] < -5


def test_bioid_counts_a_missed_face(run):
    rows = {name: value for name, [value] in run("bioid").items()}
    assert (rows["faces"], rows["found, %"]) == (4, 75)
    assert rows["NME, %"] < 1.8
    assert rows["inside the 90% ellipses, %"] > 90


def test_private(run):
    assert run("private")["faces"] == [2]


def test_wflw_scores_the_reserved_faces_only(run):
    rows = run("wflw")
    assert rows["faces"] == [1] and rows["NME, %"][0] < 2.5


def test_finder(run):
    rows = run("finder")
    assert rows["AFW, 40 px or wider"] == [2, 3, 66.7, None]
    assert rows["FDDB"] == [2, 2, 50, 50]
    assert rows["face-free"] == [2, 0, None, 50]


def test_head_pose(run):
    rows = run("head-pose")
    # One nearly frontal photo is filed as frontal and as turned by 45 degrees.
    assert rows["yaw"] == [2, pytest.approx(22.5, abs=6), 50]


def test_smoothing(run):
    rows = {name: value for name, [value] in run("smoothing").items()}
    assert rows["NME, smoothed"] < 3 and rows["frames found, %"] > 90
    assert 75 < rows["its displacement over 1 frames inside, %"] < 99


def test_crossings(run):
    assert list(run("crossings", every=50).values()) == [[1], [0], [1]]


def test_robustness(run):
    rows = run("robustness")
    error, rise, inside, growth = rows["none"]
    assert error < 2.5 and inside > 90
    assert (rise, growth) == (0, 1)
    for change in ("box moved by 10%", "face rolled by 30 degrees", "a fifth of the face outside the image"):
        assert rows[change][0] < 3
    for change in ("a quarter of the face covered", "blurred by 3% of the face's width"):
        _, rise, _, growth = rows[change]
        assert rise > 0 and growth > 1.2


def test_ablation(run):
    rows = run("ablation")
    assert list(rows) == ["raw maps", "fixed PCA prior", "BASM"]
    for clean, covered, video in rows.values():
        assert clean < min(covered, video) and max(covered, video) < 5
    assert rows["raw maps"] != rows["fixed PCA prior"] != rows["BASM"]


def test_steadiness(run):
    rows = run("steadiness")
    assert 0.01 < rows["jitter, % of eye distance"][0] < 0.1
    assert 85 < rows["range of mouth opening kept, %"][0] < 115


def test_figure2(run, tmp_path, monkeypatch):
    # Each variant is compiled anew for each markup, so only those that the tables compare are kept.
    compared = ["BCLM-KDE", "BASM-KDE", "BCLM-KDE fusion", "BASM-KDE fusion"]
    monkeypatch.setattr(alignment_paper, "VARIANTS", {name: alignment_paper.VARIANTS[name] for name in compared})
    monkeypatch.setattr(filters, "VIEWS", 100)
    monkeypatch.setattr(filters, "LOGISTIC_VIEWS", 20)
    rows = run("figure2")
    *shares, median = rows["BASM-KDE fusion"]
    assert shares == [100, 72.5, 75, 88.2]
    assert median < rows["start"][-1]
    assert rows["BASM-KDE less BCLM-KDE"] == [0, 0]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["figure2-bioid.png", "figure2-imm.png"]


@pytest.mark.parametrize(("model", "name", "error"), [("default", "default", 2), ("paper", "BASM-KDE fusion", 5)])
def test_figure3(run, tmp_path, monkeypatch, model, name, error):
    starts = {"STILL": 5, "FAST": 35, "COVERED": 40, "UNCOVERED": 43, "CUT": 46, "REPLAY": 50, "END": 55}
    for part, frame in starts.items():
        monkeypatch.setattr(sequence, part, frame)
    monkeypatch.setattr(alignment_paper, "TRACKED", ["BASM-KDE fusion"])
    rows = run("figure3", model=model)
    *errors, delay, missing, suppleness, alive = rows[name]
    assert max(errors) < error
    assert (delay, missing) == (0, 3) and alive <= 3
    assert suppleness > rows[f"{name}, never reset"][-2]
    assert len(list(tmp_path.glob("figure3-*.png"))) == 1


def test_plug_in(run):
    rows = run("plug-in")
    shift, ratio = rows["the same model"]
    assert shift < 0.06 and ratio == pytest.approx(1, abs=0.03)
    assert rows["hierarchical prior"][0] > shift
    assert rows["raw response maps"][0] > shift
