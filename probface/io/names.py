"""People's names: which are taken, which are the same, and how they are shown."""

import unicodedata
from collections.abc import Collection
from functools import lru_cache

from probface.errors import ProbfaceError

MAX_NAME = 256
UNKNOWN, NO_FACE = "(unknown)", "(no face)"
# Unicode's categories for control characters, undecodable bytes, and line and paragraph breaks.
NOT_TEXT = {"Cc", "Cs", "Zl", "Zp"}
INVISIBLE = "Cf"


def check_name(name: str) -> str:
    """A new name as it is kept: as typed, without the spaces round it."""
    if not isinstance(name, str):
        raise ProbfaceError(f"a name is a line of printable text, not {name!r}")
    name = name.strip()
    if len(name) > MAX_NAME:
        raise ProbfaceError(f"a name has at most {MAX_NAME} characters, and {name[:20]!r}... has {len(name):,}")
    if not look(name) or any(unicodedata.category(character) in NOT_TEXT for character in name):
        raise ProbfaceError(f"a name is a line of printable text, not {name!r}")
    if look(name) in (UNKNOWN, NO_FACE):
        raise ProbfaceError(f"{name!r} is what probface shows where it names nobody; choose another name")
    return name


def find_name(name: str, names: Collection[str]) -> str | None:
    """The one of ``names`` that is this name, or else the first that looks the same."""
    if not isinstance(name, str):
        return None
    if name in names:
        return name
    wanted = look(name)
    return next((other for other in names if look(other) == wanted), None)


def lookalikes(names: Collection[str]) -> list[tuple[str, str]]:
    """Each name that looks the same as an earlier one, after that one."""
    first: dict[str, str] = {}
    pairs = [(first.setdefault(look(name), name), name) for name in names]
    return [(earlier, name) for earlier, name in pairs if earlier != name]


@lru_cache(maxsize=2**14)  # more than a full gallery, which every new name is compared with
def look(name: str) -> str:
    """What a reader sees: one spelling of each accent, one kind of space, and nothing invisible."""
    visible = "".join(character for character in name if unicodedata.category(character) != INVISIBLE)
    return " ".join(unicodedata.normalize("NFC", visible).split())


def show_name(name: str | None) -> str:
    """A name, or None for a stranger, for people to read. An older gallery may call someone "(unknown)"."""
    if name is None:
        return UNKNOWN
    return f'"{name}"' if look(name) in (UNKNOWN, NO_FACE) else name
