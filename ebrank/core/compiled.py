"""How kernels are compiled and how they share the processor."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, TypeVar

import numba
from threadpoolctl import ThreadpoolController

Function = TypeVar("Function", bound=Callable[..., Any])
Item = TypeVar("Item")
Result = TypeVar("Result")

THREADS = min(os.cpu_count() or 1, 8)


def kernel(function: Function) -> Function:
    """Compile a function, cached on disk, to run without the interpreter's lock."""
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # Neither the install nor the user's cache folder can be written.
        return numba.njit(**options)(function)


def in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """``map`` on every core, in order, holding only a few results at a time."""
    with ThreadPoolExecutor(THREADS) as pool:
        running = []
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > THREADS:
                yield running.pop(0).result()
        while running:
            yield running.pop(0).result()


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager[Any]:
    """On small matrices BLAS threads cost more than they save, and change the rounding."""
    return _libraries().limit(limits=1, user_api="blas")
