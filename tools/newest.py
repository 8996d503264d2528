"""Parity on the newest supported tch and PyTorch, in a copy of the checkout, so that its lock file stays as it is."""

import os
import shutil

from tools import environment, packages, toolchain
from tools.shell import RELEASE, ROOT, run

TCH = "0.27.0"
COPY = RELEASE.parent / "newest"
JOBS = (
    ["--epochs=2"],
    ["--layout=packed", "--packing=best-fit", "--max-length=64", "--positions=sinusoidal"],
    ["--order=torch-distributed", "--world-size=2", "--rank=1", "--max-length=16"],
)


def check() -> None:
    toolchain.check()
    packages.install("newest", venv="newest")
    python = packages.python("newest")
    os.environ |= {
        "LIBTORCH": str(packages.torch_folder(python)),
        "TOKENLOOM_PYTHON": str(python),
        "TIKTOKEN_CACHE_DIR": str(environment.tiktoken_cache()),
        "CARGO_TARGET_DIR": str(COPY / "target"),
    }
    shutil.copytree(ROOT, COPY, ignore=shutil.ignore_patterns(".*", RELEASE.parent.name), dirs_exist_ok=True)
    manifest = ("--manifest-path", COPY / "Cargo.toml")
    run("cargo", "update", *manifest, "tch", "--precise", TCH)
    run("cargo", "build", *manifest, "--release", "--workspace", "--bins")
    tokenloom = COPY / "target/release/tokenloom"
    run(tokenloom, "doctor")
    for job in JOBS:
        run(tokenloom, "parity", *job)
