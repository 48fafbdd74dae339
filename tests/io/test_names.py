"""Names as keyboards and file systems spell them."""

import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from probface import ProbfaceError
from probface.io.names import MAX_NAME, check_name, find_name, show_name


@pytest.mark.parametrize(
    "name", ["علی\u200cمحمدی", "山田\u3000太郎", "Ada\xa0King", "क्\u200dष", "=x()", "a" * MAX_NAME]
)
def test_an_ordinary_name_is_kept_as_typed(name):
    assert check_name(f" {name}\n") == name


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        *[(name, "printable text") for name in ("", " \u200b", "a\nb", "a\x1b[0m", "a\udce9", None, 7)],
        ("(unknown) ", "names nobody"),
        ("a" * 1000, "at most 256 characters.* has 1,000"),
    ],
)
def test_a_bad_name_is_refused(name, cause):
    with pytest.raises(ProbfaceError, match=cause):
        check_name(name)


@given(
    st.text(st.characters(categories=["L", "Mn", "Zs"]), min_size=1, max_size=20),
    st.sampled_from(["NFC", "NFD"]),
    st.sampled_from(["", " ", "\xa0", "\ufeff", "\u200e"]),
)
def test_spellings_that_look_alike_are_one_name(name, form, padding):
    spelling = padding + unicodedata.normalize(form, name).replace(" ", "\u3000") + padding
    assert find_name(spelling, [f"{name}x", name]) == name


def test_names_that_look_different_are_different():
    assert find_name("José", ["Jose", "josé", "Jo sé"]) is None


def test_nobody_is_shown_like_a_stranger():
    assert [show_name(name) for name in (None, "(unknown)", "ada")] == ["(unknown)", '"(unknown)"', "ada"]
