"""Recognizing a libtorch: either PyTorch's package folder or an unpacked C++ distribution."""

import os
import re
from pathlib import Path

from tools.shell import SetupError

_VERSION_FILES = {
    "build-version": r"(\d+\.\d+\.\d+)",
    "version.py": r"__version__ = ['\"](\d+\.\d+\.\d+)",
    "include/torch/headeronly/version.h": r'TORCH_VERSION[\s\\]+"(\d+\.\d+\.\d+)',
    "include/torch/csrc/api/include/torch/version.h": r'TORCH_VERSION[\s\\]+"(\d+\.\d+\.\d+)',
}


def version(folder: Path) -> str | None:
    """The release in `folder`, less any `+cpu` or `+cu130`; None if it holds no libtorch."""
    if not any((folder / "lib").glob("libtorch.*")):
        return None
    for name, pattern in _VERSION_FILES.items():
        if (folder / name).is_file() and (match := re.search(pattern, (folder / name).read_text())):
            return match[1]
    return None


def check(folder: Path, wanted: str, origin: str) -> None:
    """Refuses a folder that the user named in `origin`, unless tch can be built on it."""
    found = version(folder)
    way_out = f"or remove it from {origin} and ./x will install PyTorch {wanted}"
    if found is None:
        raise SetupError(
            f"LIBTORCH is {folder}, which holds no libtorch. Point it at the folder with lib/ and include/ "
            f"(for PyTorch, site-packages/torch), {way_out}."
        )
    if found != wanted and "LIBTORCH_BYPASS_VERSION_CHECK" not in os.environ:
        raise SetupError(
            f"LIBTORCH is {folder}, which is libtorch {found}, but this checkout is locked to {wanted}. "
            f"Point it at a {wanted}, {way_out}."
        )
