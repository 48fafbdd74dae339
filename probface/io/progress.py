"""Progress bars: shown on a terminal and in a notebook, never in a pipe."""

import sys
from collections.abc import Iterable, Iterator

from tqdm import tqdm


def progress[T](items: Iterable[T], label: str, total: int | None = None) -> Iterator[T]:
    """Yield the items, with a bar on standard error once the work has taken a second."""
    # A notebook's standard error is no terminal, but it redraws a line like one.
    disable = False if "ipykernel" in sys.modules else None
    return iter(tqdm(items, desc=label, total=total, disable=disable, delay=1, leave=False))
