"""Decorators that compile a function with numba, and cache its machine code on disk where they can."""

import hashlib
import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from sessionrank.runtime.threads import limit_numba_threads

limit_numba_threads()

from numba import njit, prange  # noqa: E402
from numba.core.caching import FunctionCache  # noqa: E402

__all__ = ["compiled", "inlined", "parallel", "prange", "vectorised"]


class _KernelCache(FunctionCache):
    """numba invalidates a kernel only when its own file changes. This key covers its dependencies too."""

    def _index_key(self, signature: Any, codegen: Any) -> tuple[Any, ...]:
        digest = hashlib.sha256(Path(__file__).read_bytes())  # this file holds the compiler options
        for dependency in sorted(set(_iter_dependencies(self._py_func, set()))):
            digest.update(dependency)
        return *super()._index_key(signature, codegen), digest.hexdigest()

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):  # on a full disk, the compiled kernel still works
            super().save_overload(signature, result)


def _iter_dependencies(function: Any, visited: set[Any]) -> Iterator[bytes]:
    """Yield the source file and the global constants of `function` and of every kernel that it calls."""
    if function in visited:
        return
    visited.add(function)
    yield Path(inspect.getfile(function)).read_bytes()
    names = set(_iter_names(function.__code__))
    namespaces = [function.__globals__]
    for namespace in namespaces:
        for name in names & namespace.keys():
            value = namespace[name]
            if isinstance(value, ModuleType):
                if value.__name__.startswith("sessionrank.") and vars(value) not in namespaces:
                    namespaces.append(vars(value))
            elif type(value).__module__.startswith("numba") and hasattr(value, "__wrapped__"):
                yield from _iter_dependencies(value.__wrapped__, visited)
            elif isinstance(value, int | float | str | tuple):
                yield f"{name}={value!r}".encode()


def _iter_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_names(constant)


def _build_decorator(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    def compile_kernel(function: Callable[..., Any]) -> Any:
        kernel = njit(nogil=True, error_model="numpy", **options)(function)
        with suppress(RuntimeError):  # no cache directory is writable, so each process compiles for itself
            kernel._cache = _KernelCache(function)
        return kernel

    return compile_kernel


compiled = _build_decorator()
inlined = njit(inline="always")

# Sums may be reordered, so that loops vectorise. Infinities and NaN keep their meaning.
_FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}
vectorised = _build_decorator(fastmath=_FAST_MATH)
parallel = _build_decorator(fastmath=_FAST_MATH, parallel=True)
