"""The compilers: checking that they are there, and asking cargo what it built or fetched."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tools.shell import CARGO_FLAGS, RELEASE, ROOT, SetupError, cache, output, run


def check() -> None:
    """Refuses a machine that cannot build, before anything large is fetched."""
    if not shutil.which("cargo"):
        raise SetupError("cargo is not on PATH. Install Rust from https://rustup.rs, then open a new shell.")
    needed = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["rust-version"]
    found = output("cargo", "--version").split()[1]
    if _minor(found) < _minor(needed):
        raise SetupError(f"tokenloom needs Rust {needed} or later, found {found}. Run `rustup update`.")
    compiler = shlex.split(os.environ.get("CXX") or "c++")[0]
    if not shutil.which(compiler):
        raise SetupError(
            f"the C++ compiler `{compiler}` was not found, and the libtorch binding needs one. Install it "
            "(`apt install g++`, `dnf install gcc-c++` or `xcode-select --install`), or name another in CXX."
        )


def _minor(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)[:2]]


@contextmanager
def compiling_ahead() -> Iterator[None]:
    """Meanwhile compiles the crates that need no libtorch, silently. The build that follows reports any failure."""
    # Only the whole workspace gives each crate its features. Without a libtorch, torch-sys fails and the rest goes on.
    command = ["cargo", "build", *CARGO_FLAGS, "--bins", "--keep-going"]
    environment, quiet = os.environ | {"LIBTORCH": str(cache() / "none")}, subprocess.DEVNULL
    with subprocess.Popen(command, cwd=ROOT, env=environment, stdout=quiet, stderr=quiet, process_group=0) as cargo:
        try:
            yield
        finally:
            with suppress(ProcessLookupError):
                os.killpg(cargo.pid, signal.SIGTERM)


def crate_folder(name: str) -> Path:
    """The sources of a dependency, fetched if need be."""
    metadata = json.loads(output("cargo", "metadata", "--format-version=1", "--filter-platform=host-tuple"))
    return next(Path(crate["manifest_path"]).parent for crate in metadata["packages"] if crate["name"] == name)


def build_bench(name: str) -> Path:
    """Builds a `[[bench]]` program and returns its path, which has a hash in it."""
    lines = output("cargo", "build", *CARGO_FLAGS, "--bench", name, "--message-format=json-render-diagnostics")
    messages = (json.loads(line) for line in lines.splitlines())
    return next(Path(m["executable"]) for m in messages if m.get("executable") and m["target"]["name"] == name)


def build_example(name: str) -> Path:
    """Builds an example and returns its path."""
    run("cargo", "build", *CARGO_FLAGS, "--example", name)
    return RELEASE / "examples" / name
