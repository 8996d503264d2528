#!/usr/bin/env python3
"""Checks tokenloom on a device, and times it beside PyTorch. docs/gpu.md says when each check passes.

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
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

BUNDLE = Path(__file__).resolve().parent
TWIN = [sys.executable, str(BUNDLE / "examples/train_gpt/twin.py")]
FEED_CHECK = [sys.executable, str(BUNDLE / "feed_check.py")]
#: The batches by which the GPU must lag, for a race to mean anything.
LEAST_LEAD = 4
#: The masks of two such rows would take 412 GB, as booleans and in 16 bits.
UNMASKABLE_WIDTH = 1 << 18
#: The largest errors of attention, relative to the largest value.
ATTENTION_TOLERANCES = {"f32": 1e-3, "fp16": 1e-2, "bf16": 5e-2, "grouped": 5e-2}


@dataclass
class Job:
    folder: Path
    device: str
    on_gpu: bool
    #: A line for each target.
    targets: list[str] = field(default_factory=list)

    def report(self, figure: str, target: str, is_met: bool) -> None:
        verdict = ("met" if is_met else "MISSED") if self.on_gpu else "unmeasured: this is the CPU"
        self.targets.append(f"{figure}; the target on a GPU is {target}: {verdict}")


def unpack_programs(folder: Path) -> None:
    """Makes the bundle's programs and its wheel the ones that are found, on this Python's libtorch."""
    with tarfile.open(BUNDLE / "programs.tar.xz", "r|xz") as archive:
        archive.extractall(folder, filter="data")
    libraries = [str(Path(torch.__file__).parent / "lib"), os.environ.get("LD_LIBRARY_PATH")]
    os.environ.update(
        PATH=os.pathsep.join([str(folder / "bin"), *os.get_exec_path()]),
        PYTHONPATH=os.pathsep.join(filter(None, [str(folder / "wheel"), os.environ.get("PYTHONPATH")])),
        LD_LIBRARY_PATH=os.pathsep.join(filter(None, libraries)),
        TOKENLOOM_PYTHON=sys.executable,
        TIKTOKEN_CACHE_DIR=str(BUNDLE / "tiktoken"),
    )


def call(*command: object) -> str:
    return subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True, check=True).stdout


def answer(*command: object) -> Any:
    return json.loads(call(*command))


def make_data(folder: Path, tokens: int) -> None:
    """Documents of about 200 random numbers written out, so that no two rows are alike, and a store of them."""
    draw = np.random.default_rng(123)
    ends = draw.integers(1, 400, size=tokens // 200).cumsum()
    documents = np.split(draw.integers(500, size=ends[-1]), ends[:-1])
    records = (json.dumps({"text": " ".join(map(str, numbers.tolist()))}) for numbers in documents)
    (folder / "numbers.jsonl").write_text("\n".join(records))
    call("tokenloom", "prepare", folder / "numbers.jsonl", "--out", folder / "store")


def changed_config(job: Job, name: str, **changes: Any) -> Path:
    """A copy of a config with other values. A dictionary changes some keys of a table."""
    config = tomllib.loads((BUNDLE / f"configs/{name}.toml").read_text())
    for key, value in changes.items():
        config[key] = config.get(key, {}) | value if isinstance(value, dict) else value
    lines = []
    for name, value in config.items():
        for key, item in value.items() if isinstance(value, dict) else [("", value)]:
            text = [str(BUNDLE / "configs" / path) for path in item] if "inputs" in (name, key) else item
            lines.append(f"{name}{key and '.'}{key} = {json.dumps(text, ensure_ascii=False)}")
    (path := job.folder / "config.toml").write_text("\n".join(lines))
    return path


def check_libraries(job: Job) -> bool:
    doctor = answer("tokenloom", "doctor", "--json")
    print(doctor["nvrtc_problem"] or ("NVRTC compiles a kernel" if doctor["nvrtc"] else "CUDA is not linked"))
    return bool(doctor["nvrtc"] or not (doctor["cuda_linked"] or job.on_gpu))


def check_parity(job: Job) -> bool:
    layouts = {"windows": ["--stride=16"], "packed": ["--documents=line"]}
    for positions in ("learned", "rotary", "alibi"):
        for layout, flags in layouts.items():
            flags = [*flags, f"--layout={layout}", f"--positions={positions}", f"--device={job.device}"]
            call("tokenloom", "parity", *flags, "--max-length=64", "--dim=64", "--epochs=2", "--workers=2")
            print(f"{positions} positions on {layout} rows: every bit is equal")
    return True


def check_races(job: Job) -> bool:
    passed = True
    for name, program, forms in [
        ("Rust", ["device-check"], ["drop", "keep"]),
        ("the wheel", FEED_CHECK, ["drop", "keep", "late-copies"]),
    ]:
        for batches in forms:
            race = answer(*program, "race", job.folder / "store", job.device, batches)
            print(
                f"{name}, {batches}: {race['wrong']} of {race['batches']} wrong, the host {race['median_lead']} ahead"
            )
            passed &= race["wrong"] == 0 and (race["median_lead"] >= LEAST_LEAD or not job.on_gpu)
    return passed


def check_attention(job: Job) -> bool:
    found = answer("device-check", "attention", job.folder / "store", job.device, 1024 if job.on_gpu else 384)
    for name, error in found["errors"].items():
        print(
            f"{name}: {error} from the mask, over {found['segments']} segments ({ATTENTION_TOLERANCES[name]} allowed)"
        )
    if job.on_gpu:
        call("device-check", "attention-alone", job.folder / "store", job.device, UNMASKABLE_WIDTH)
        print(f"rows of {UNMASKABLE_WIDTH} fit, so no mask is built")
    # NaN arrives as None.
    return all(error is not None and error <= ATTENTION_TOLERANCES[name] for name, error in found["errors"].items())


def check_training(job: Job) -> bool:
    """train_gpt, stopped halfway and resumed, against its unbroken twin."""
    steps, passed = 40 if job.on_gpu else 4, True
    for name, autocast, tolerance in [
        ("train_gpt", "none", 1e-3),
        ("train_gpt_packed", "none", 1e-3),
        ("train_gpt_packed", "bf16", 5e-2),
        ("train_gpt", "fp16", 2e-2),
    ]:
        changes: dict[str, Any] = {"precision": {"autocast": autocast, "deterministic": True}, "sample": {"tokens": 2}}
        if autocast != "none":
            # The twin attends under a mask, in a kernel that would drop other weights.
            changes |= {"model": {"dropout": 0.0}, "optimizer": {"fused": True, "max_grad_norm": 1.0}}
            changes |= {} if job.on_gpu else {"dim": 8, "max_length": 8}
        run = [changed_config(job, name, **changes), f"--device={job.device}"]
        call("train_gpt", *run, "--out", job.folder / "run", "--steps", steps // 2, "--overwrite")
        ours = answer("train_gpt", *run, "--out", job.folder / "run", "--steps", steps, "--resume", "--json")
        twin = answer(*TWIN, *run, "--steps", steps)
        apart, allowed = float(np.abs(np.subtract(ours["losses"], twin["losses"])).max()), tolerance * job.on_gpu
        print(f"{name}, autocast {autocast}: {steps} losses at most {apart:.1e} apart ({allowed:.0e} allowed)")
        passed &= apart <= allowed
    return passed


def check_feed_speed(job: Job) -> bool:
    """Passes when all loaders deliver the same first epoch."""
    cores, batches = len(os.sched_getaffinity(0)), 3000 if job.on_gpu else 100
    programs = {"Rust": ["device-check", "serve"], "the wheel": [*FEED_CHECK, "serve"]}
    programs["DataLoader"] = [*FEED_CHECK, "dataloader"]
    best, checksums = dict.fromkeys(programs, 0.0), set()
    for workers in sorted({0, min(2, cores), min(8, cores)}):
        for name, program in programs.items():
            run = answer(*program, job.folder / "store", job.device, batches, workers)
            rate = batches / statistics.median(run["seconds"])
            print(f"{name + ',':<12}{workers} workers {rate:>10,.0f} batches/s   checksum {run['checksum']}")
            best[name] = max(best[name], rate)
            checksums.add(run["checksum"])
    for name in ("Rust", "the wheel"):
        ratio = best[name] / best["DataLoader"]
        job.report(f"batches of 32 x 1024 from {name}: {ratio:.1f}x the DataLoader at its best", "5x", ratio >= 5)
    return len(checksums) == 1


def check_gpt2(job: Job) -> bool:
    """The 124M config with two micro-batches a step. On the CPU a small model only tries the script."""
    changes: dict[str, Any] = {"optimizer": {"micro_batches": 2}, "validation": {"every": 0}, "sample": {"tokens": 0}}
    if not job.on_gpu:
        changes |= {"dim": 12, "max_length": 16, "batch_size": 1, "model": {"layers": 1}}
    elif torch.cuda.get_device_properties(job.device).total_memory < 60e9:
        changes["batch_size"] = 4
    config, steps = changed_config(job, "train_gpt2_124m", **changes), 40 if job.on_gpu else 3
    run = [config, job.folder / "numbers.jsonl", f"--device={job.device}", f"--steps={steps}"]
    ours, twin = answer("train_gpt", *run, "--out", job.folder / "run", "--overwrite", "--json"), answer(*TWIN, *run)
    for name, result in {"tokenloom": ours, "the twin": twin}.items():
        print(f"{name}: {result['tokens_per_second']:,.0f} tokens/s, {result['data_wait_share']:.3%} waiting for data")
    ratio, waiting = ours["tokens_per_second"] / twin["tokens_per_second"], ours["data_wait_share"]
    job.report(f"GPT-2 in bf16: {waiting:.3%} of a step waits for data", "under 1%", waiting < 0.01)
    job.report(f"GPT-2 in bf16: {ratio:.2f}x the twin's tokens a second", "1x", ratio >= 1)
    apart = float(np.abs(np.subtract(ours["losses"], twin["losses"])).max())
    print(f"{steps} losses at most {apart:.1e} apart (5e-02 allowed)")
    return apart <= 5e-2


CHECKS: dict[str, Callable[[Job], bool]] = {
    "libraries": check_libraries,
    "parity": check_parity,
    "races": check_races,
    "attention": check_attention,
    "training": check_training,
    "feed-speed": check_feed_speed,
    "gpt2": check_gpt2,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda", help="cuda[:N], or cpu to try the script")
    parser.add_argument("--only", choices=CHECKS, nargs="+", default=CHECKS, help="the checks to run")
    flags = parser.parse_args()
    on_gpu = flags.device.type == "cuda"
    if not (BUNDLE / "torch-version").exists():
        parser.error("the programs are not beside this script; run the copy that `./x gpu-bundle` makes")
    built_for = (BUNDLE / "torch-version").read_text().strip()
    if torch.__version__.partition("+")[0] != built_for:
        parser.error(f"the bundle was built for PyTorch {built_for}, and {sys.executable} has {torch.__version__}")
    if on_gpu and not torch.cuda.is_available():
        parser.error(f"PyTorch {torch.__version__} finds no GPU; `--device cpu` tries the script without one")
    name = torch.cuda.get_device_name(flags.device) if on_gpu else "the CPU, which shows nothing about a GPU"
    print(f"PyTorch {torch.__version__} on {name}", flush=True)

    failed, began = [], time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        job = Job(Path(folder), str(flags.device), on_gpu)
        unpack_programs(job.folder)
        make_data(job.folder, 8_000_000 if on_gpu else 1_000_000)
        for title in flags.only:
            print(f"\n== {title}, at {time.monotonic() - began:.0f} s", flush=True)
            try:
                passed = CHECKS[title](job)
            except subprocess.CalledProcessError as error:
                print(f"{error.stdout}{error}")
                passed = False
            if not passed:
                failed.append(title)
    print("", *job.targets, sep="\n")
    verdict = f"FAILED: {', '.join(failed)}" if failed else f"All checks passed on {name}"
    print(f"{verdict}, in {time.monotonic() - began:.0f} s.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
