"""The folder that is carried to a GPU machine which has PyTorch but no Rust."""

import lzma
import os
import shutil
import tarfile
import tempfile
from pathlib import Path

from tools import libtorch, toolchain
from tools.shell import RELEASE, ROOT, SetupError, cache, run, say

LIMIT_MB = 60
# They keep their places, since the configs name the texts by relative paths.
TRAINING_FILES = (
    "configs/train_gpt.toml",
    "configs/train_gpt_packed.toml",
    "crates/data/src/corpus/sample.txt",
    "examples/train_gpt/held_out.txt",
    "examples/train_gpt/twin.py",
)


def _pack(programs: dict[str, Path], archive: Path) -> None:
    """Each program holds the same vocabularies. With a window longer than a program, xz stores them once."""
    filters = [{"id": lzma.FILTER_LZMA2, "preset": 1, "dict_size": 64 << 20}]
    with (
        tempfile.TemporaryDirectory() as scratch,
        lzma.open(archive, "wb", filters=filters) as packed,
        tarfile.open(fileobj=packed, mode="w") as tar,
    ):
        for name, program in programs.items():
            run("strip", "-o", stripped := Path(scratch) / name, program)
            tar.add(stripped, name)


def make() -> None:
    folder, linked = RELEASE.parent / "gpu-bundle", Path(os.environ["LIBTORCH"])
    if not shutil.which("strip"):
        raise SetupError("`strip` is not on PATH. Install binutils.")
    if not (linked / "lib/libtorch_cuda.so").exists():
        say(f"{linked} has no CUDA, so this bundle will pass only with --device cpu")
    programs = {name: RELEASE / name for name in ("tokenloom", "tokenloom-torch")}
    programs["device-check"] = toolchain.build_bench("device-check")
    programs["train_gpt"] = toolchain.build_example("train_gpt")

    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(cache() / "tiktoken", folder / "tiktoken")
    shutil.copy(ROOT / "gpu/check.py", folder)
    for name in TRAINING_FILES:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    (folder / "torch-version").write_text(f"{libtorch.version(linked)}\n")
    _pack(programs, folder / "programs.tar.xz")

    size_mb = sum(file.stat().st_size for file in folder.rglob("*")) / 1e6
    if size_mb >= LIMIT_MB:
        raise SetupError(f"{folder} takes {size_mb:.0f} MB, and should stay under {LIMIT_MB} MB.")
    say(f"{folder} is ready ({size_mb:.0f} MB). Copy it to the GPU machine and run `python3 check.py` in it.")
