"""The wheel in a clean environment outside the checkout, where numpy is its only company."""

import json
import os
import shlex
import sys
import zipfile

import pytest
from support import pairs, run, rust, rust_batches

from tools import packages, wheel
from tools.shell import RELEASE, ROOT, cache

MAIN_JOB = """
import importlib.util, json, sys, tokenloom
assert tokenloom.__file__.startswith(sys.prefix) and not importlib.util.find_spec("torch")
loader = tokenloom.create_dataloader(tokenloom.SAMPLE_TEXT, batch_size=8, max_length=4, stride=4)
print(json.dumps([[inputs.tolist(), targets.tolist()] for inputs, targets in loader]))
assert not any(name in open("/proc/self/maps").read() for name in ["libtorch", "libc10"])
"""
PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check")


@pytest.fixture(scope="module")
def index():
    """A folder with the pinned numpy and maturin, fetched once, which is all that pip may install from."""
    folder, pins = cache() / "wheels", packages.pins("run") | packages.pins("wheel")
    for name in ("numpy", "maturin"):
        if not any(folder.glob(f"{name}-{pins[name]}-*.whl")):
            run(*PIP, "download", "--no-deps", "--dest", folder, f"{name}=={pins[name]}")
    return folder


def install_and_run(requirement, index, folder, **variables):
    clean = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "LIBTORCH", "LD_"))}
    options, programs = {"cwd": folder, "env": clean}, folder / "venv/bin"
    run(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    install = ["--python", programs / "python", "install", "--no-index", "--no-cache-dir", "--find-links", index]
    run(*PIP, *install, "--no-compile", requirement, cwd=folder, env=clean | variables, timeout=1800)

    expected = pairs(rust_batches(batch_size=8, max_length=4, stride=4))
    assert json.loads(run(programs / "python", "-c", MAIN_JOB, **options)) == expected
    assert run(programs / "tokenloom", "batches", "--steps=2", **options) == rust("batches", steps=2)


def test_from_a_built_file(index, tmp_path):
    (built,) = wheel.WHEELS.glob("*.whl")
    assert "-cp311-abi3-" in built.name
    assert {"tokenloom/py.typed", "tokenloom/_native.pyi"} <= set(zipfile.ZipFile(built).namelist())
    install_and_run(built, index, tmp_path)


def test_from_a_git_url(index, tmp_path):
    """The repository holds the files as they are now, committed or not."""
    run("git", "init", "--quiet", tmp_path / "source")
    git = ["git", f"--git-dir={tmp_path / 'source/.git'}", f"--work-tree={ROOT}"]
    run(*git, "add", "--all", cwd=ROOT)
    identity = ["-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    run(*git, *identity, "commit", "--quiet", "--no-verify", "--message=Snapshot", cwd=ROOT)

    # The clone shares the checkout's compiled dependencies. Its own crates are compiled as for debugging: that is
    # quick, and keeps them apart from the checkout's, which cargo would otherwise take them for and replace.
    flags = [
        f"--config=profile.release.package.tokenloom-{crate.name}.{setting}"
        for crate in (ROOT / "crates").iterdir()
        for setting in ("opt-level=0", "debug-assertions=true")
    ]
    variables = {"CARGO_TARGET_DIR": str(RELEASE.parent), "MATURIN_PEP517_ARGS": shlex.join(flags)}
    install_and_run(f"git+{(tmp_path / 'source').as_uri()}", index, tmp_path, **variables)


def test_the_wheel_has_the_features_of_the_workspace():
    """Otherwise its build compiles dependencies again. To mend it, name them in crates/python/Cargo.toml."""

    def features(*selection):
        tree = run("cargo", "tree", "--edges=normal,build", "--prefix=none", "--format={p} {f}", *selection, cwd=ROOT)
        return {line.removesuffix(" (*)") for line in tree.splitlines()}

    assert features("--package=tokenloom-python") - features("--workspace") == set()
