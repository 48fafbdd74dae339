"""The type of what serves NumPy and JAX alike."""

from typing import Any

# A NumPy or JAX array, or a scalar; a result is of its arguments' kind. No static type says so and allows arithmetic.
type Numbers = Any
