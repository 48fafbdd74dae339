"""Fonts for names in any script: Matplotlib's own, and the system's for the letters that it lacks."""

import warnings
from contextlib import suppress
from functools import cache
from itertools import groupby

from matplotlib import font_manager
from matplotlib.font_manager import FontEntry
from matplotlib.ft2font import FT2Font

from probface.errors import ProbfaceWarning


def legible(text: str) -> str:
    """The text with a code point for each letter that no font has. As boxes, all names would look alike."""
    spaced = " ".join(text.split())
    missing = {letter for letter in spaced if _font_for(letter) is None}
    if missing:
        letters = "".join(sorted(missing))
        message = f"no installed font has {letters!r}, so code points are drawn; install one, such as Noto Sans"
        warnings.warn(message, ProbfaceWarning, stacklevel=2)
    return "".join(f"[U+{ord(letter):04X}]" if letter in missing else letter for letter in spaced)


def runs(text: str) -> list[tuple[FontEntry, str]]:
    """The stretches of a ``legible`` text that one font draws."""
    return [(font, "".join(letters)) for font, letters in groupby(text, _font_for) if font]


def families(text: str) -> list[str]:
    """The font families that Matplotlib needs beyond its own to draw a ``legible`` text."""
    needed = {font.name: font for font, _ in runs(text) if font != _own_font()[0]}
    known = font_manager.get_font_names()
    for name, font in needed.items():
        if name not in known:  # Matplotlib's list is as old as its cache
            font_manager.fontManager.addfont(font.fname)
    return list(needed)


@cache
def _font_for(letter: str) -> FontEntry | None:
    own, glyphs = _own_font()
    if glyphs.get_char_index(ord(letter)):
        return own
    return next((font for font in _system_fonts() if FT2Font(font.fname).get_char_index(ord(letter))), None)


@cache
def _own_font() -> tuple[FontEntry, FT2Font]:
    glyphs = FT2Font(font_manager.findfont("DejaVu Sans"))
    return font_manager.ttfFontProperty(glyphs), glyphs


@cache
def _system_fonts() -> list[FontEntry]:
    """Those that can be drawn at any size, plain sans-serif ones first."""
    fonts = []
    for path in sorted(font_manager.findSystemFonts()):
        with suppress(OSError, RuntimeError, ValueError):
            fonts.append(font_manager.ttfFontProperty(FT2Font(path)))
    # A last-resort font has a box for every letter.
    fonts = [font for font in fonts if "lastresort" not in font.name.lower().replace(" ", "")]
    return sorted(fonts, key=lambda font: (font.style != "normal", font.weight != 400, "Sans" not in font.name))
