"""Recipes that cannot mean what their author meant."""

from pathlib import Path

import pytest

import probface as pf
from probface.training.recipes import check_split, read_recipe

IMAGES = [Path("imm", name) for name in ("07-1.jpg", "07-2.jpg", "08-1 copy.jpg")]


@pytest.fixture
def recipe(tmp_path):
    def read(text):
        (tmp_path / "a.toml").write_text(text)
        return read_recipe(tmp_path / "a.toml")

    return read


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("kind = ['mosse']", "kind must be one of"),
        ("kind = 'mosse'\nsplit.group = '(a'", r"group '\(a' is no regular expression"),
        ("kind = 'mosse'\nsplit.reserve = {afw = 'half'}", "reserve must be of type float"),
        ("kind = 'mosse'\nsplit.validation = 20", "at most 1, not 20"),
        ("kind = 'mosse'\ndetector.ridge = inf", "finite"),
        ("kind = 'mosse'\ndetector.channels = [[1]]", "channels must be of type str"),
        ("kind = 'network'\ndetector.channels = [8, 8, 8, 8, '8']", "channels must be of type int"),
        ("kind = 'finder'\ndetector.channels = [8]", "3 numbers, not 1"),
        ("kind = 'recogniser'\nperson = []", "must not be empty"),
        ("kind = 'recogniser'\nperson = ['.+']", "needs parentheses"),
    ],
)
def test_a_bad_value_is_named(recipe, text, cause):
    with pytest.raises(pf.ProbfaceError, match=rf"a\.toml: .*{cause}"):
        recipe(text)


@pytest.mark.parametrize(
    ("split", "cause"),
    [
        (r"group = '(\d+)-.*\.jpg'", "matches no image.*'07-1'"),
        ("group = '.*'\nreserve = {IMM = 0.5}", "folder 'IMM'"),
    ],
)
def test_a_split_that_would_do_nothing_is_refused(recipe, split, cause):
    with pytest.raises(pf.ProbfaceError, match=cause):
        check_split(recipe(f"kind = 'mosse'\n[split]\n{split}"), IMAGES)


def test_names_that_a_pattern_misses_are_counted(recipe, recwarn):
    check_split(recipe("kind = 'mosse'\nsplit.group = '(\\d+)-\\d|.*'"), IMAGES)
    assert not recwarn
    with pytest.warns(pf.ProbfaceWarning, match="misses 1 of 3 names, such as '08-1 copy'"):
        check_split(recipe("kind = 'mosse'\nsplit.group = '(\\d+)-\\d'"), IMAGES)
    with pytest.warns(pf.ProbfaceWarning, match="misses 3 of 3"):
        check_split(read_recipe("paper"), IMAGES)
