"""The Python package: building its wheel, and installing that where only this checkout's tests find it."""

import os
import shutil
from pathlib import Path

from tools import packages
from tools.shell import RELEASE, run

WHEELS = RELEASE.parent / "wheels"
# Not the cached environment, which other checkouts share.
SITE = RELEASE.parent / "python"


def build() -> Path:
    """It compiles PyO3 and the module. Everything else is as the workspace's build left it."""
    shutil.rmtree(WHEELS, ignore_errors=True)
    run(packages.python(), "-m", "maturin", "build", "--release", "--out", WHEELS)
    return next(WHEELS.glob("*.whl"))


def install() -> None:
    """Builds the wheel, and makes it what this process's children import."""
    wheel = build()
    shutil.rmtree(SITE, ignore_errors=True)
    flags = ("--quiet", "--disable-pip-version-check", "--root-user-action=ignore", "--no-deps", "--no-index")
    run(packages.python(), "-m", "pip", "install", *flags, "--target", SITE, wheel)
    os.environ["PYTHONPATH"] = str(SITE)
