#!/usr/bin/env python3
"""Checks tokenloom on a device: parity with PyTorch, pinned batches behind a slow kernel, training, and speed.

Run it from the folder that `./x gpu-bundle` makes, with a Python that has PyTorch, numpy and tiktoken.
It needs no Rust and no network. Exits with 1 if a check fails, and with 2 if the checks cannot start.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

BUNDLE = Path(__file__).resolve().parent
ROWS, LENGTH, SEED = 32, 1024, 123
PARITY_JOBS = (
    ["--max-length=4", "--stride=4", "--batch-size=8", "--no-shuffle"],
    ["--max-length=64", "--stride=16", "--batch-size=4", "--epochs=2", "--workers=2"],
)


class Blocks(torch.utils.data.Dataset[tuple[torch.Tensor, torch.Tensor]]):
    def __init__(self, store: Path) -> None:
        shards = json.loads((store / "manifest.json").read_text())["shards"]
        self.ids = np.concatenate([np.fromfile(store / f"{shard['name']}.bin", np.uint16) for shard in shards])

    def __len__(self) -> int:
        return (len(self.ids) - 1) // LENGTH

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        row = torch.from_numpy(self.ids[index * LENGTH : (index + 1) * LENGTH + 1].astype(np.int64))
        return row[:-1], row[1:]


def unpack_programs(folder: Path) -> None:
    """Puts the bundle's programs in `folder`, and that first on PATH."""
    folder.mkdir()
    with tarfile.open(BUNDLE / "programs.tar.xz", "r|xz") as archive:
        for member in archive:
            if packed := archive.extractfile(member):
                (program := folder / Path(member.name).name).write_bytes(packed.read())
                program.chmod(0o755)
    os.environ["PATH"] = os.pathsep.join([str(folder), *os.get_exec_path()])


def call(program: str | Path, *arguments: object) -> str:
    """Runs one of the bundle's programs, or one named by its full path, on this Python's libtorch."""
    libraries = [str(Path(torch.__file__).parent / "lib"), os.environ.get("LD_LIBRARY_PATH")]
    environment = os.environ | {
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, libraries)),
        "TOKENLOOM_PYTHON": sys.executable,
        "TIKTOKEN_CACHE_DIR": str(BUNDLE / "tiktoken"),
    }
    command = [str(program), *map(str, arguments)]
    return subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout


def make_store(folder: Path, tokens: int) -> Path:
    """A store of about `tokens` ids, from random numbers written out, so that no two rows are alike."""
    numbers = np.random.default_rng(SEED).integers(500, size=tokens)
    (folder / "numbers.txt").write_text(" ".join(map(str, numbers.tolist())))
    call("tokenloom", "prepare", folder / "numbers.txt", "--out", folder / "store")
    return folder / "store"


def time_dataloader(store: Path, device: torch.device, batches: int, workers: int) -> dict[str, Any]:
    """What `device-check serve` does: one epoch to warm up and to sum the ids, then `batches` on the clock."""
    on_gpu = device.type == "cuda"
    loader = torch.utils.data.DataLoader(
        Blocks(store),
        ROWS,
        True,
        drop_last=True,
        num_workers=workers,
        persistent_workers=workers > 0,
        pin_memory=on_gpu,
    )

    def epochs() -> Iterator[list[torch.Tensor]]:
        while True:
            for batch in loader:
                yield [tensor.to(device, non_blocking=True) for tensor in batch]

    torch.manual_seed(SEED)
    moved = epochs()
    first_epoch = enumerate(islice(moved, len(loader)), 1)
    checksum = sum(step * int(inputs.sum() + 2 * targets.sum()) for step, (inputs, targets) in first_epoch)
    start = time.perf_counter()
    for _ in islice(moved, batches):
        pass
    if on_gpu:
        torch.cuda.synchronize(device)
    return {"seconds": time.perf_counter() - start, "checksum": checksum}


def check_parity(device: torch.device) -> bool:
    for job in PARITY_JOBS:
        print(call("tokenloom", "parity", "--device", device, *job))
    return True


def check_pinned(store: Path, device: torch.device) -> bool:
    print(call("device-check", "pinned", store, device))
    return True


def check_training(folder: Path, device: torch.device) -> bool:
    """train_gpt, stopped halfway and resumed, against its unbroken twin. A GPU's kernels do not repeat exactly."""
    steps, tolerance = (40, 1e-3) if device.type == "cuda" else (6, 1e-5)
    passed = True
    for name in ("train_gpt", "train_gpt_packed"):
        job = [BUNDLE / f"configs/{name}.toml", f"--device={device}"]
        call("train_gpt", *job, "--out", folder / name, "--steps", steps // 2)
        ours = json.loads(call("train_gpt", *job, "--out", folder / name, "--steps", steps, "--resume", "--json"))
        twin = json.loads(call(sys.executable, BUNDLE / "examples/train_gpt/twin.py", *job, "--steps", steps))
        apart = float(np.abs(np.subtract(ours["losses"], twin["losses"])).max())
        print(
            f"{name}: {steps} losses at most {apart:.1e} apart ({tolerance:.0e} allowed); "
            f"{ours['tokens_per_second']:,.0f} tokens/s against PyTorch's {twin['tokens_per_second']:,.0f}; "
            f"{ours['data_wait_share']:.2%} of a step waits for data"
        )
        passed &= apart <= tolerance
    return passed


def check_speed(store: Path, device: torch.device, batches: int, rounds: int) -> bool:
    """Passes when all loaders deliver the same first epoch. The rates are reported, not judged."""
    cores = len(os.sched_getaffinity(0))
    runs: dict[str, list[dict[str, Any]]] = {}
    for _ in range(rounds):
        for workers in sorted({0, min(2, cores), min(8, cores)}):
            ours = json.loads(call("device-check", "serve", store, device, batches, workers))
            runs.setdefault(f"tokenloom, {workers} workers", []).append(ours)
            runs.setdefault(f"DataLoader, {workers} workers", []).append(
                time_dataloader(store, device, batches, workers)
            )
    print(f"{batches} batches of {ROWS} x {LENGTH} onto {device}, median of {rounds}:")
    for name, results in sorted(runs.items()):
        rate = batches / statistics.median(result["seconds"] for result in results)
        print(f"  {name:<24}{rate:>10,.0f} batches/s   checksum {results[0]['checksum']}")
    return len({result["checksum"] for results in runs.values() for result in results}) == 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda", help="cuda[:N], or cpu to try the script")
    device = parser.parse_args().device
    on_gpu = device.type == "cuda"
    if not (BUNDLE / "torch-version").exists():
        parser.error("the programs are not beside this script; run the copy that `./x gpu-bundle` makes")
    built_for = (BUNDLE / "torch-version").read_text().strip()
    if torch.__version__.partition("+")[0] != built_for:
        parser.error(f"the bundle was built for PyTorch {built_for}, and {sys.executable} has {torch.__version__}")
    if on_gpu and not torch.cuda.is_available():
        parser.error(f"PyTorch {torch.__version__} finds no GPU; `--device cpu` tries the script without one")
    name = torch.cuda.get_device_name(device) if on_gpu else "the CPU, which shows nothing about pinning or a GPU"
    print(f"PyTorch {torch.__version__} on {name}", flush=True)

    tokens, batches, rounds = (8_000_000, 3000, 3) if on_gpu else (4_000_000, 100, 1)
    failed = []
    with tempfile.TemporaryDirectory() as folder:
        unpack_programs(Path(folder) / "programs")
        store = make_store(Path(folder), tokens)
        checks = {
            "parity": partial(check_parity, device),
            "pinned batches": partial(check_pinned, store, device),
            "training": partial(check_training, Path(folder), device),
            "speed": partial(check_speed, store, device, batches, rounds),
        }
        for title, check in checks.items():
            print(f"\n== {title}", flush=True)
            try:
                passed = check()
            except subprocess.CalledProcessError as error:
                print(f"{error.stdout}{error}")
                passed = False
            if not passed:
                failed.append(title)
    print(f"\nFAILED: {', '.join(failed)}" if failed else f"\nAll checks passed on {name}.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
