"""Each recognition protocol, on a tiny copy of its data set's layout that is made from the two portraits."""

import numpy as np
import pytest
from PIL import Image

from probface.evaluation import demo, identities, recognition_paper
from probface.evaluation.protocols import PROTOCOLS
from probface.evaluation.report import Request, share
from probface.io.video import Frame, write_video
from probface.recognition.identity.recogniser import shipped_recogniser

SENTENCES = ("sa1", "sa2", "si1", "si2", "si3", "sx1", "sx2", "sx3", "sx4", "sx5")


@pytest.fixture(scope="module")
def folder(tmp_path_factory, hopper, collins, blank):
    root = tmp_path_factory.mktemp("data")

    def save(name, pixels):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(root / name, "JPEG", quality=95)

    for number, (name, still) in enumerate({"Ada": hopper, "Bea": collins}.items()):
        views = list(demo.synthetic_clip(still, 20))
        for index, sentence in enumerate(SENTENCES):
            save(f"vidtimit/{name}/video/{sentence}/001", views[index])
            save(f"vidtimit/{name}/video/{sentence}/009", views[index + 10])
        for index, expression in enumerate(("neutral", "smiling")):
            save(f"london/{expression}/00{number}.jpg", views[index])
            save(f"lfw/{name}/{name}_000{index + 1}.jpg", views[index])
            save(f"cfp/Data/Images/25{number + 1}/frontal/0{index + 1}.jpg", views[index])
            for pan in (0, 45):
                save(f"pointing04/Person0{6 + number}/person0{6 + number}{index + 1}46+0+{pan}.jpg", views[index])
        save(f"cfp/Data/Images/25{number + 1}/profile/01.jpg", blank)
        save(f"utkface/{40 + number}_1_0_2017.jpg", still)
        (root / "grid").mkdir(exist_ok=True)
        write_video(root / "grid" / f"{name}.mkv", [Frame(n / 25, views[n % 20]) for n in range(34)])
        (root / "grid" / f"{name}.mkv").rename(root / "grid" / f"{name}.mpg")

    (root / "lfw/pairs.txt").write_text("1\t2\nAda\t1\t2\nBea\t1\t2\nAda\t1\tBea\t2\n")
    protocol = root / "cfp/Protocol"
    for kind, same, different in (("FF", "1,2\n3,4", "1,3\n1,5"), ("FP", "1,1", "1,2")):
        (protocol / f"Split/{kind}/01").mkdir(parents=True)
        (protocol / f"Split/{kind}/01/same.txt").write_text(same)
        (protocol / f"Split/{kind}/01/diff.txt").write_text(different)
    frontal = ["251/frontal/01", "251/frontal/02", "252/frontal/01", "252/frontal/02", "007/frontal/01"]
    for view, names in (("F", frontal), ("P", ["251/profile/01", "252/profile/01"])):
        lines = (f"{number} ../Data/Images/{name}.jpg\n" for number, name in enumerate(names, 1))
        (protocol / f"Pair_list_{view}.txt").write_text("".join(lines))
    return root


@pytest.fixture
def run(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(identities, "recogniser_without", lambda data, name: shipped_recogniser())
    return lambda name, **options: PROTOCOLS[name](Request(folder, tmp_path, **options))


def number(cell):
    return float(str(cell).split()[0].rstrip("%"))


@pytest.mark.parametrize(
    ("name", "model", "probes"), [("vidtimit", "default", 8), ("london", "default", 2), ("london", "paper", 2)]
)
def test_closed_sets(run, name, model, probes):
    tables = run(name, model=model)
    assert [table.rows[0][1] for table in tables] == [f"0 of {probes}"] * (1 + (model == "paper"))


def test_a_set_that_was_fitted_on_is_left_out(folder, monkeypatch):
    monkeypatch.setattr(identities, "watch_set", lambda folder, recipe: folder.name)
    monkeypatch.setattr(identities, "train_recogniser", lambda sets, cohort, recipe: sets)
    assert identities.recogniser_without.__wrapped__(folder, "london") == ["cfp", "pointing04", "grid"]
    assert identities.recogniser_without.__wrapped__(folder, "vidtimit") is shipped_recogniser()


def test_open_set_and_pointing04(run, tmp_path):
    assert {(number(row[2]), number(row[3])) for row in run("open-set")[0].rows} == {(100, 100)}
    assert (tmp_path / "reliability.png").exists()
    assert [[number(cell) for cell in row[1:5]] for row in run("pointing04")[0].rows] == [[2, 100, 100, 100]] * 2


def test_pairs_are_scored_and_a_missed_face_is_a_coin(run):
    rows = [*run("lfw")[0].rows, *run("cfp")[0].rows]
    assert [[number(cell) for cell in row[1:4]] for row in rows] == [[3, 100, 100], [3, 100, 100], [2, 0, 50]]
    assert number(rows[-1][4]) == pytest.approx(np.log(2), abs=1e-3)


def test_cluster_counts_a_missed_face_against_recall(run):
    assert [row[1:] for row in run("cluster")[0].rows] == [
        [4, 4, "1.000", "1.000", "1.000"],
        [6, 4, "1.000", "0.333", "0.500"],
    ]


def test_groups(run, monkeypatch):
    monkeypatch.setattr("probface.evaluation.web.cohort_images", lambda folders, recipe: [])
    rows = run("groups", every=500)[0].rows
    assert [(row[1], number(row[3])) for row in rows] == [("30-49", 0), ("White", 0), ("female", 0)]


def test_grid(run):
    values = [row[1] for row in run("grid")[0].rows]
    assert values[:3] == ["2 of 2", "0", "2 of 2"] and len(values) == 5


def test_repeated_frames_add_nothing_on_grid(run):
    assert max(number(row[1]) for row in run("grid")[0].rows[3:]) < 10


def test_tables(run, monkeypatch):
    monkeypatch.setattr(recognition_paper, "SEEDS", 1)
    vidtimit, grid = run("tables", every=4)
    assert {number(row[1]) for row in [*vidtimit.rows, *grid.rows]} == {0}
    assert number(grid.rows[1][3]) < number(grid.rows[0][3]) == 7200


def test_samplers(run):
    [(person, _, _, tempered, bridge, spread)] = run("samplers", model="paper", every=2)[0].rows
    assert person == "Ada" and tempered > 200 and spread < 0.3
    assert abs(tempered - bridge) < 2  # chains may keep to one resolution, and miss the others' mass


def test_a_share_without_errors_gets_a_binomial_bound():
    assert share([False] * 80, np.repeat(range(20), 4)) == "0.0 (0.0-13.9)"
    assert share([True] * 300) == "100.0 (99.0-100.0)"
