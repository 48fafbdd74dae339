"""Landmark files as people and their tools save them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal

from probface import ProbfaceError
from probface.io import annotations
from probface.io.numerals import decimal_marks, read_number

POINTS = np.array([[1.5, 2.0], [10.25, 4.0], [7.0, 9.0]])


@given(arrays(float, (4, 2), elements=st.floats(-1e4, 1e4).filter(lambda x: x != -2 and (x == 0 or abs(x) > 1e-9))))
def test_pts_round_trips_exactly(tmp_path_factory, points):
    path = tmp_path_factory.mktemp("pts") / "a.pts"
    annotations.write_pts(path, points)
    assert_array_equal(annotations.read_pts(path), points)


@given(
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["", "\ufeff"]),
    st.booleans(),
    st.sampled_from([" ", "\t", "  "]),
)
def test_pts_is_one_based_in_any_dress(tmp_path_factory, newline, mark, header, gap):
    rows = [f"{x + 1}{gap}{y + 1} " for x, y in POINTS]
    path = tmp_path_factory.mktemp("pts") / "a.pts"
    path.write_bytes(
        (mark + newline.join(["version: 1", "n_points:  3", "{", *rows, "}", ""] if header else rows)).encode()
    )
    assert_array_equal(annotations.read_pts(path), POINTS)


@given(st.text('0123456789 .-e\n{}n_poits:,;imagexy"', max_size=60), st.sampled_from(["pts", "csv_points", "dlib_xml"]))
def test_parsers_either_read_or_name_the_file(tmp_path_factory, text, kind):
    path = tmp_path_factory.mktemp("any") / "mine"
    path.write_text(text)
    try:
        read = getattr(annotations, f"read_{kind}")(path)
    except ProbfaceError as error:
        assert "mine" in str(error)
    else:
        assert kind != "pts" or read.shape[1] == 2


def written(folder, text, encoding="utf-8"):
    (folder / "mine").write_bytes(text.encode(encoding))
    return folder / "mine"


def test_a_decimal_comma_in_pts_is_read(tmp_path):
    assert_array_equal(annotations.read_pts(written(tmp_path, "2,5 3\n11,250 5\n8 10\n")), POINTS)


@pytest.mark.parametrize(
    ("rows", "values"),
    [
        ('image,x0,y0\na,"1,300",2.5', [1300, 2.5]),
        ('image,x0,y0\na,"1,300","2,5"', [1.3, 2.5]),
        ('image,x0,y0\na,"1,300.5",2', [1300.5, 2]),
        ("image,x0,y0\na,1.300,2", [1.3, 2]),
        ("image;x0;y0\na;1,300;2", [1.3, 2]),
        ("image;x0;y0\na;1.300;2,5", [1300, 2.5]),
        ("image;x0;y0\na;1.300;2.500", [1.3, 2.5]),
    ],
)
def test_the_rest_of_a_table_says_what_a_mark_means(tmp_path, rows, values):
    [(_, points)] = annotations.read_csv_points(written(tmp_path, rows))
    assert points.tolist() == [values]


@given(
    st.lists(st.integers(-(10**7), 10**7), min_size=1, max_size=6),
    st.sampled_from([(".", ""), (".", ","), (",", ""), (",", "."), (",", "\xa0"), (".", "'")]),
    st.integers(0, 4),
)
def test_a_number_is_read_right_or_refused(numbers, style, decimals):
    decimal, thousands = style
    values = [number / 10**decimals for number in [*numbers, 1]]  # the last shows the decimal mark, if any
    cells = [f"{value:,.{decimals}f}".translate({ord("."): decimal, ord(","): thousands}) for value in values]
    marks = decimal_marks(cells) if decimals else {decimal}
    assert [float(read_number(cell, marks)) for cell in cells] == values


def xml(parts):
    return f"<dataset><images><image file='a.png'><box>{parts}</box></image></images></dataset>"


@pytest.mark.parametrize(
    ("kind", "text", "cause"),
    [
        ("csv_points", 'image,x0,y0\n\na,"1,300",2', "line 3 .*'1,300' is ambiguous; write 1300 or 1.3000"),
        ("csv_points", "image;x0;y0\na;1.300;2", "line 2 .*'1.300' is ambiguous"),
        ("csv_points", "image,x0,y0\na,inf,2", "line 2 .*'inf' is no finite number"),
        ("csv_points", "image,x0,y0\na,1e999,2", "no finite number"),
        ("csv_points", 'image,x0,y0,note\na,1,2,"open\nb,3,4,\n', "line 2 has a quote"),
        ("csv_points", "image,x0,y0\na,1", "line 2 has 2 cells"),
        ("csv_points", "image,x0,y0,x0\na,1,2,3", "more than one column 'x0'"),
        ("csv_boxes", "image,x,y,width,height\na,1,,3,4", "line 2 needs an x, a y"),
        ("csv_boxes", "image,x,y,width,height\na,1,2,0,4", "positive width"),
        ("pts", "1 2\n3,4\n", "line 2 is not an x and a y .*'3,4'"),
        ("pts", "1 2\n3 four\n", "line 2 .*'four' is no finite number"),
        ("dlib_xml", xml("<part name='0' x='inf' y='1'/>"), "'inf' is no finite number"),
        ("dlib_xml", xml("<part name='0' x='1'/>"), "<part> has no 'y'"),
        ("dlib_xml", xml("<part name='0' x='1' y='1'/><part name='00' x='2' y='2'/>"), "two parts named '0'"),
        ("dlib_xml", xml("<part name='0' x='1' y='1'/>")[:-9], "no dlib XML"),
    ],
)
def test_a_fault_is_named_with_its_place(tmp_path, kind, text, cause):
    with pytest.raises(ProbfaceError, match=f"mine: .*{cause}"):
        getattr(annotations, f"read_{kind}")(written(tmp_path, text))


@pytest.mark.parametrize("names", [("p1", "p2", "p10"), ("chin", "eye", "nose"), ("01", "2", "10")])
def test_parts_are_ordered_by_name(tmp_path, names):
    parts = [f"<part name='{name}' x='{x}' y='{y}'/>" for name, (x, y) in zip(names, POINTS, strict=True)]
    [(_, points)] = annotations.read_dlib_xml(written(tmp_path, xml("".join(reversed(parts)))))
    assert_array_equal(points, POINTS)
