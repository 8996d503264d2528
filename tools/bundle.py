"""The folder that is carried to a GPU machine which has PyTorch but no Rust."""

import lzma
import os
import shutil
import tarfile
import tempfile
import zipfile
from pathlib import Path

from tools import libtorch, toolchain, wheel
from tools.shell import RELEASE, ROOT, SetupError, cache, run, say

LIMIT_MB = 45
# They keep their places, since the configs name the texts by relative paths.
TRAINING_FILES = (
    "configs/train_gpt.toml",
    "configs/train_gpt_packed.toml",
    "configs/train_gpt2_124m.toml",
    "crates/corpus/src/sample.txt",
    "examples/train_gpt/held_out.txt",
    "examples/train_gpt/twin.py",
)


def _pack(programs: dict[str, Path], package: Path, archive: Path) -> None:
    """All of them hold the same vocabularies. With a window longer than a program, xz stores those once."""
    filters = [{"id": lzma.FILTER_LZMA2, "preset": 1, "dict_size": 64 << 20}]
    with (
        tempfile.TemporaryDirectory() as scratch,
        lzma.open(archive, "wb", filters=filters) as packed,
        tarfile.open(fileobj=packed, mode="w") as tar,
    ):
        for name, program in programs.items():
            run("strip", "-o", stripped := Path(scratch) / name, program)
            tar.add(stripped, f"bin/{name}")
        with zipfile.ZipFile(package) as files:
            files.extractall(unpacked := Path(scratch) / "wheel")
        tar.add(unpacked, "wheel")


def make() -> None:
    folder, linked = RELEASE.parent / "gpu-bundle", Path(os.environ["LIBTORCH"])
    if not shutil.which("strip"):
        raise SetupError("`strip` is not on PATH. Install binutils.")
    if not (linked / "lib/libtorch_cuda.so").exists():
        say(f"{linked} has no CUDA, so this bundle will pass only with --device cpu")
    programs = {name: RELEASE / name for name in ("tokenloom", "tokenloom-torch")}
    programs |= {name: toolchain.build_example(name) for name in ("device-check", "train_gpt")}

    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(cache() / "tiktoken", folder / "tiktoken")
    for name in ("check.py", "feed_check.py"):
        shutil.copy(ROOT / "gpu" / name, folder)
    for name in TRAINING_FILES:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    (folder / "torch-version").write_text(f"{libtorch.version(linked)}\n")
    _pack(programs, wheel.build(), folder / "programs.tar.xz")

    size_mb = sum(file.stat().st_size for file in folder.rglob("*")) / 1e6
    if size_mb >= LIMIT_MB:
        raise SetupError(f"{folder} takes {size_mb:.0f} MB, and should stay under {LIMIT_MB} MB.")
    say(f"{folder} is ready ({size_mb:.0f} MB). Copy it to the GPU machine and run `python3 check.py` in it.")
