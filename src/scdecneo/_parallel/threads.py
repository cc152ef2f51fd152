"""Compile numba kernels that release the GIL, and run them on threads."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from numbers import Integral
from typing import Any

import numba
from threadpoolctl import ThreadpoolController


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function on first use. numba's parallel mode can crash beside torch, so threads run serial kernels."""
    compile_function = partial(numba.njit, function, nogil=True, error_model="numpy", **options)
    try:
        return compile_function(cache=True)
    except RuntimeError:
        # No cache directory is writable, as in a read-only container.
        return compile_function()


def count_threads(n_jobs: int | None) -> int:
    """Resolve `n_jobs`: None and -1 are every core this process may use, -2 all but one, and so on."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"`n_jobs` is {n_jobs!r}; pass a number of threads, or None for every core.")
    if n_jobs is not None and n_jobs > 0:
        return int(n_jobs)
    return max(1, numba.config.NUMBA_NUM_THREADS + 1 + (n_jobs or -1))


@cache
def _get_blas_controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (scipy brings a second BLAS, which must be loaded to be found)

    return ThreadpoolController()


def map_in_threads[Item, Value](
    function: Callable[[Item], Value],
    items: Iterable[Item],
    n_jobs: int | None = None,
    on_exit: Callable[[], object] = lambda: None,
) -> list[Value]:
    """Apply `function` to each item on threads. `on_exit` is called before waiting for any unfinished tasks.

    BLAS is limited to one thread during the call, so that rounding does not depend on `n_jobs`.
    """
    n_threads = count_threads(n_jobs)
    with _get_blas_controller().limit(limits=1, user_api="blas"):
        if n_threads == 1:
            return [function(item) for item in items]
        pool = ThreadPoolExecutor(n_threads)
        try:
            return list(pool.map(function, items))
        finally:
            on_exit()
            pool.shutdown(cancel_futures=True)


@contextmanager
def run_in_background[Value](function: Callable[[], Value], n_jobs: int | None) -> Iterator[Callable[[], Value]]:
    """Run `function` concurrently with the block, and yield a callable that waits for its result.

    With one thread, `function` runs only when that callable is called.
    """
    with ThreadPoolExecutor(1) as pool:
        yield function if count_threads(n_jobs) == 1 else pool.submit(function).result


def prefetch_items[Item](items: Iterable[Item]) -> Iterator[Item]:
    """Yield the items while a thread fetches the next one. None must not be among them."""
    iterator = iter(items)
    with ThreadPoolExecutor(1) as pool:
        next_item = pool.submit(next, iterator, None)
        while (item := next_item.result()) is not None:
            next_item = pool.submit(next, iterator, None)
            yield item


def split_range(length: int, size: int) -> list[slice]:
    """Split ``range(length)`` into consecutive slices of at most `size`."""
    size = max(1, size)
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def call_with_serial_blas[Value](function: Callable[[], Value]) -> Value:
    """Call `function` with BLAS limited to one thread, so that rounding does not depend on the number of cores."""
    [value] = map_in_threads(lambda _: function(), [None], 1)
    return value
