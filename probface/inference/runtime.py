"""How the numerical core is compiled, cached and spread over cores and devices."""

import functools
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from platformdirs import user_cache_path

from probface.errors import ProbfaceError

R = TypeVar("R")


@functools.cache
def enable_cache() -> None:
    """Keep compiled code between processes, unless the user has set up JAX's cache already."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(user_cache_path("probface")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def compiled(*static: str) -> Callable[[Callable[..., R]], Callable[..., R]]:
    """``jax.jit`` with full-precision matrix products: a GPU's reduced default spoils covariances."""

    def decorate(function: Callable[..., R]) -> Callable[..., R]:
        @functools.wraps(function)
        def precise(*args: Any, **kwargs: Any) -> R:
            enable_cache()
            with jax.default_matmul_precision("highest"):
                return function(*args, **kwargs)

        return jax.jit(precise, static_argnames=static)

    return decorate


def spread(tree: Any) -> Any:
    """Share the arrays' first axis among the devices, where there are several and it divides."""
    devices = jax.local_devices()
    if len(devices) == 1 or len(jax.tree.leaves(tree)[0]) % len(devices):
        return tree
    return jax.device_put(tree, NamedSharding(Mesh(devices, ("batch",)), PartitionSpec("batch")))


WORKER = "probface-worker"
# Two threads a core keep XLA busy while one of them waits for the interpreter.
_threads = ThreadPoolExecutor(min(8, 2 * (os.cpu_count() or 1)), WORKER)


def in_parallel(function: Callable[[Any], R], items: Sequence[Any]) -> list[R]:
    """Apply a function on several threads. XLA gains little from splitting one small job among cores."""
    # A worker that waited for other workers could wait for ever.
    alone = len(items) < 2 or threading.current_thread().name.startswith(WORKER)
    return list((map if alone else _threads.map)(function, items))


def check_count(name: str, value: int, least: int, most: int) -> int:
    if not hasattr(value, "__index__") or not least <= value <= most:
        raise ProbfaceError(f"{name} must be a whole number from {least:,} to {most:,}, not {value!r}")
    return int(value)


def check_seed(seed: int) -> int:
    return check_count("seed", seed, 0, 2**31 - 1)
