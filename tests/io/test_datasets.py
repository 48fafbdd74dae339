"""Folders of labelled faces, and of people."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from probface import ProbfaceError
from probface.io import benchmarks, datasets

POINTS = np.array([[1.5, 2.0], [10.25, 4.0], [7.0, 9.0]])


LABELS = {
    "FACE.pts": "2.5 3\n11.25 5\n8 10\n",
    "face.ASF": "# comment\n3\n\n0 4 0.075 0.2 0 0 1\n0 4 0.5125 0.4 1 0 2\n0 4 0.35 0.9 2 1 2\nface.bmp\n",
    "a.csv": "image,x0,y0,x1,y1,x2,y2\nface.png,1.5,2,10.25,4,7,9\n",
    "b.csv": "\ufeffMy faces;;\r\n\r\nImage;X0;Y0;X1;Y1;X2;Y2\r\nFACE.PNG;1,5;2;10,25;4;7;9\r\n;;;;;;\r\n",
    "a.xml": "<dataset><images><image file='face.png'><box><part name='02' x='7' y='9'/><part name='00' x='1.5' y='2'/>"
    "<part name='01' x='10.25' y='4'/></box></image></images></dataset>",
}


@pytest.mark.parametrize("name", LABELS)
def test_every_annotation_format_gives_the_same_points(tmp_path, name):
    Image.new("L", (20, 10)).save(tmp_path / "face.png")
    (tmp_path / name).write_bytes(LABELS[name].encode())
    [face] = datasets.read_faces(tmp_path)
    assert face.image.samefile(tmp_path / "face.png")
    assert_allclose(face.points, POINTS)
    (tmp_path / "face.png").unlink()
    with pytest.raises(ProbfaceError, match=name):
        datasets.read_faces(tmp_path)


def test_missing_points_are_nan_and_a_short_file_is_refused(tmp_path):
    Image.new("L", (20, 10)).save(tmp_path / "face.png")
    (tmp_path / "a.csv").write_text("image,x0,y0,x1,y1\nface.png,1,2,,4\n")
    assert_array_equal(datasets.read_faces(tmp_path)[0].points, [[1, 2], [np.nan, np.nan]])
    (tmp_path / "face.pts").write_text("2 3\n-1 -1\nnan nan\n")
    assert np.isnan(datasets.read_faces(tmp_path)[0].points[:, 0]).tolist() == [False, True, True]
    (tmp_path / "face.pts").write_text("n_points: 3\n{\n1 2\n")
    with pytest.raises(ProbfaceError, match="holds 1 points, but should hold 3"):
        datasets.read_faces(tmp_path)


def test_vidtimit_is_read_as_its_authors_lay_it_out(tmp_path):
    for sentence in ("sa1", "sa2", "si1279", "si1909", "si649", "sx109", "sx19", "sx199", "sx289", "sx379"):
        folder = tmp_path / "fadg0" / "video" / sentence
        folder.mkdir(parents=True)
        for name in ("001", "004"):
            Image.new("L", (8, 8)).save(folder / name, "JPEG")
    recordings = benchmarks.read_vidtimit(tmp_path)
    assert "".join(recording.session[-1] for recording in recordings) == "1111112233"
    assert recordings[0].times == [0.04, 0.16]


@pytest.mark.parametrize(
    ("name", "spelt", "declared", "encoding"),
    [
        ("é.png", "é.png", "", "latin-1"),
        ("é.png", "é.png", "", "utf-8"),
        ("é.png", "é.png", "", "utf-8-sig"),
        ("é.png", "e\u0301.png", "", "utf-8"),
        ("写真.png", "写真.png", "encoding='ISO-8859-1'", "utf-8"),
        ("ж.png", "ж.png", "encoding='windows-1251'", "cp1251"),
        ("é&.png", "é&amp;.png", "encoding='UTF-16'", "utf-16"),
        ("a&b;&copy.png", "a&b;&copy.png", "", "utf-8"),
        ("a&é.png", "a&amp;&#233;.png", "", "utf-8"),
    ],
)
def test_an_xml_file_finds_its_image(tmp_path, name, spelt, declared, encoding):
    Image.new("L", (20, 10)).save(tmp_path / name)
    text = f"<?xml version='1.0' {declared}?>" + LABELS["a.xml"].replace("face.png", spelt)
    (tmp_path / "a.xml").write_bytes(text.encode(encoding))
    [face] = datasets.read_faces(tmp_path / "a.xml")
    assert face.image.samefile(tmp_path / name)
    assert_array_equal(face.points, POINTS)
