"""Numba set-up, and the means to write an equation once for kernels and tensors alike.

A function marked `@equation` uses only arithmetic and the helpers below. Called from
Python it works on tensors, on any device; called from a `@kernel` it works on scalars.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numba
import torch
from numba.extending import overload, register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# NumPy's error model drops the check for division by zero, which blocks vectorisation.
_OPTIONS: dict[str, Any] = {"error_model": "numpy"}


def kernel(function: Function) -> Function:
    """Compile for the CPU, releasing the GIL and caching the result on disk."""
    try:
        return numba.njit(cache=True, nogil=True, **_OPTIONS)(function)
    except RuntimeError:  # neither the install nor the home folder can be written to
        return numba.njit(nogil=True, **_OPTIONS)(function)


def inlined(function: Function) -> Function:
    """A step of a kernel's inner loop. It may not allocate, so it counts no references."""
    return register_jitable(_nrt=False, forceinline=True, **_OPTIONS)(function)


def summing(function: Function) -> Function:
    """Like `inlined`, but its sums may be reordered, which lets them be vectorised."""
    return register_jitable(_nrt=False, fastmath={"reassoc"}, **_OPTIONS)(function)


equation = inlined


def minimum(a: Any, b: Any) -> Any:
    return torch.clamp(a, max=b)


def maximum(a: Any, b: Any) -> Any:
    return torch.clamp(a, min=b)


def log(a: Any) -> Any:
    return torch.log(a)


def exp(a: Any) -> Any:
    return torch.exp(a)


def whole(a: Any) -> Any:
    return a.long()


overload(minimum)(lambda a, b: lambda a, b: a if a < b else b)
overload(maximum)(lambda a, b: lambda a, b: a if a > b else b)
overload(log)(lambda a: lambda a: math.log(a))
overload(exp)(lambda a: lambda a: math.exp(a))
overload(whole)(lambda a: lambda a: numba.int64(a))
