"""How the numerical core is compiled, cached and spread over cores and devices."""

import functools
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import jax
from jax._src import xla_bridge
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from platformdirs import user_cache_path

from probface.errors import ProbfaceError


@functools.cache
def enable_cache() -> None:
    """Keep compiled code between processes, unless the user has set up JAX's cache already."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(user_cache_path("probface")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def compiled[R](*static: str) -> Callable[[Callable[..., R]], Callable[..., R]]:
    """``jax.jit`` with full-precision matrix products: a GPU's reduced default spoils covariances."""

    def decorate(function: Callable[..., R]) -> Callable[..., R]:
        @functools.wraps(function)
        def precise(*args: object, **kwargs: object) -> R:
            enable_cache()
            with jax.default_matmul_precision("highest"):
                return function(*args, **kwargs)

        jitted = jax.jit(precise, static_argnames=static)

        @functools.wraps(function)
        def checked(*args: object, **kwargs: object) -> R:
            check_process()
            return jitted(*args, **kwargs)

        checked.__dict__["lower"] = jitted.lower
        return checked

    return decorate


def timed[R](function: Callable[..., R], *args: object) -> tuple[R, float]:
    """A compiled function's result as NumPy arrays, and the seconds that it took without compilation."""
    check_process()
    function.__dict__["lower"](*args).compile()
    began = time.perf_counter()
    result = jax.device_get(function(*args))
    return result, time.perf_counter() - began


def spread[T](tree: T) -> T:
    """Share the arrays' first axis among the devices, where there are several and it divides."""
    devices = jax.local_devices()
    if len(devices) == 1 or len(jax.tree.leaves(tree)[0]) % len(devices):
        return tree
    return jax.device_put(tree, NamedSharding(Mesh(devices, ("batch",)), PartitionSpec("batch")))


WORKER = "probface-worker"
# The most numbers that one call may hold in draws or particles: 2 GB in float64.
MAX_NUMBERS = 250_000_000
MAX_DRAWS = 1_000_000
_forked_from_jax = False


def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _threads() -> ThreadPoolExecutor:
    # Two threads a core keep XLA busy while one of them waits for the interpreter.
    return ThreadPoolExecutor(min(8, 2 * cores()), WORKER)


def in_parallel[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Apply a function on several threads. XLA gains little from splitting one small job among cores."""
    # A worker that waited for other workers could wait for ever.
    alone = len(items) < 2 or threading.current_thread().name.startswith(WORKER)
    return list((map if alone else _threads().map)(function, items))


def in_groups[T, R](function: Callable[[T], R], items: Iterable[T], size: int) -> Iterator[R]:
    """``in_parallel`` on so many items at a time, so that few results are held."""
    unread = iter(items)
    while group := list(islice(unread, size)):
        yield from in_parallel(function, group)


def ahead[T](items: Iterator[T], count: int = 4) -> Iterator[T]:
    """The same items, a few of them made on another thread while the caller works on the last."""
    with ThreadPoolExecutor(1) as thread:
        coming = deque(thread.submit(next, items, None) for _ in range(count))
        while (item := coming.popleft().result()) is not None:
            coming.append(thread.submit(next, items, None))
            yield item


def _after_fork() -> None:
    global _forked_from_jax
    _forked_from_jax = xla_bridge.backends_are_initialized()
    _threads.cache_clear()


def check_process() -> None:
    """A fork copies JAX without its threads, and any computation would then wait for them for ever."""
    if _forked_from_jax:
        raise ProbfaceError(
            "this process was forked after JAX had started, and JAX cannot run in it; "
            "start workers with multiprocessing.get_context('spawn')"
        )


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def check_count(name: str, value: int, least: int, most: int) -> int:
    if not hasattr(value, "__index__") or not least <= value <= most:
        raise ProbfaceError(f"{name} must be a whole number from {least:,} to {most:,}, not {value!r}")
    return int(value)


def check_total(request: str, numbers: int) -> None:
    """Refuse by total size, before anything is allocated. ``request`` says what was asked in the user's numbers."""
    if numbers > MAX_NUMBERS:
        raise ProbfaceError(f"{request} would hold {numbers:,} numbers, past the limit of {MAX_NUMBERS:,}")
