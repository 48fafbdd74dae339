"""Names in scripts that Matplotlib's own font lacks."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from numpy.testing import assert_array_equal

import probface as pf
from probface.reporting import fonts
from probface.reporting.axes import legend_beside, literal
from probface.reporting.overlay import draw_labels


def forget_fonts():
    fonts._font_for.cache_clear()
    fonts._system_fonts.cache_clear()


@pytest.fixture(autouse=True)
def one_system_font(tmp_path, monkeypatch):
    """Its only letter is 山, which it draws as a solid square."""
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    for corner in [(0, 1000), (1000, 1000), (1000, 0)]:
        pen.lineTo(corner)
    pen.closePath()
    builder = FontBuilder(1000)
    builder.setupGlyphOrder([".notdef", "square"])
    builder.setupCharacterMap({ord("山"): "square"})
    builder.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "square": pen.glyph()})
    builder.setupHorizontalMetrics({".notdef": (1000, 0), "square": (1000, 0)})
    builder.setupHorizontalHeader(ascent=1000, descent=0)
    builder.setupNameTable({"familyName": "Squares", "styleName": "Regular"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(tmp_path / "squares.ttf")
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [str(tmp_path / "squares.ttf")])
    monkeypatch.setattr(font_manager.fontManager, "ttflist", list(font_manager.fontManager.ttflist))
    forget_fonts()
    yield
    forget_fonts()


def labelled(name):
    return draw_labels(np.zeros((480, 480), np.uint8), [(np.array([0, 0, 10, 10]), name)])


def test_a_video_takes_each_letter_from_a_font_that_has_it():
    size = 20
    ink = [(labelled(name)[..., 1] > 127).sum() for name in ("Ada", "Ada 山")]
    assert ink[1] - ink[0] == pytest.approx(size**2, rel=0.1)


@pytest.mark.filterwarnings("error")  # Matplotlib warns of each box that it draws
def test_a_legend_does_the_same():
    figure, ax = plt.subplots()
    ax.plot([0], label=literal("Ada\u3000山"))
    legend_beside(ax)
    figure.canvas.draw()
    [label] = ax.get_legend().get_texts()
    assert (label.get_text(), label.get_fontfamily()[-1]) == ("Ada 山", "Squares")


def test_a_letter_that_no_font_has_is_spelt_out():
    with pytest.warns(pf.ProbfaceWarning, match="no installed font has 'र'"):
        assert_array_equal(labelled("山र"), labelled("山[U+0930]"))
