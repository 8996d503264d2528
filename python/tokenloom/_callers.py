"""Which library is calling. Accelerate and Lightning need things of a loader that they do not tell it of."""

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any


def callers(*modules: str) -> Iterator[tuple[Any, str]]:
    """The methods of those modules that are among the callers, as their objects and names, the nearest first."""
    frame: FrameType | None = sys._getframe() if any(name in sys.modules for name in modules) else None
    while frame:
        if frame.f_globals.get("__name__") in modules and "self" in frame.f_locals:
            yield frame.f_locals["self"], frame.f_code.co_name
        frame = frame.f_back
