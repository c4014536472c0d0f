"""How kernels are compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])


class _QuickCache(FunctionCache):
    """Numba's cache, without setting up the compiler in order to load what is compiled already.

    That imports SciPy's linear algebra and a hundred modules, and takes 0.3 s. Compiled kernels
    need only Numba's memory manager.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


def kernel(function: Function) -> Function:
    """Compile a function, cached on disk, to run without the interpreter's lock."""
    compiled: Any = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    with suppress(RuntimeError):  # Neither the install nor the user's cache folder can be written.
        compiled._cache = _QuickCache(function)
    return compiled
