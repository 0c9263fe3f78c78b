"""Array type names, and the decorator for compiled kernels."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
Pixels = NDArray[np.uint8]
Strings = np.ndarray[Any, np.dtypes.StringDType]

TEXT = np.dtypes.StringDType()

Function = TypeVar("Function", bound=Callable[..., Any])


def strings(texts: Sequence[str]) -> Strings:
    return cast(Strings, np.array(texts, TEXT))


def kernel(**options: Any) -> Callable[[Function], Function]:
    """`numba.njit` with its cache on, on one thread and without the GIL, keeping the function's type."""
    import numba

    # Nothing calls a kernel through a C pointer, and that wrapper takes time to compile.
    usual: dict[str, Any] = {"cache": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}

    def compiled(function: Function) -> Function:
        try:
            return cast(Function, numba.njit(**(usual | options))(function))
        except RuntimeError:  # Neither the install nor the user's cache folder can be written.
            usual["cache"] = False
            return cast(Function, numba.njit(**(usual | options))(function))

    return compiled
