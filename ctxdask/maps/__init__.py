"""Probability maps and guided search.

`ctxdask.maps` names both this package and the command's function, so calling the package runs the command.
"""

import sys
from types import ModuleType
from typing import Any

import ctxdask


class _Callable(ModuleType):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return ctxdask.__getattr__("maps")(*args, **kwargs)


sys.modules[__name__].__class__ = _Callable
