"""Fuzzing the parsers in `crates/fuzz` with cargo-fuzz, under AddressSanitizer."""

import os
import shutil
from pathlib import Path

from tools.shell import RELEASE, ROOT, SetupError, cache, run, say

CARGO_FUZZ = "cargo-fuzz@0.13.2"
CRATE = ROOT / "crates/fuzz"
WORK = RELEASE.parent / "fuzz"


def targets() -> list[str]:
    return sorted(source.stem for source in (CRATE / "targets").glob("*.rs"))


def run_targets(names: list[str], seconds: int) -> None:
    """Runs each target for that long. An input that fails stops it, and is kept in `target/fuzz/finds`."""
    if unknown := set(names) - set(targets()):
        raise SetupError(f"there is no fuzz target `{min(unknown)}`; the targets are {', '.join(targets())}.")
    os.environ["PATH"] += f"{os.pathsep}{cache() / 'bin'}"
    if not shutil.which("cargo-fuzz"):
        say(f"installing {CARGO_FUZZ} in {cache()}: about 5 MB")
        run("cargo", "install", "--locked", "--debug", "--root", cache(), CARGO_FUZZ)
    # Sanitizers are a nightly option, which this lets a stable compiler take.
    os.environ |= {"RUSTC_BOOTSTRAP": "1", "CARGO_PROFILE_RELEASE_OPT_LEVEL": "1"}
    # The targets on files write and sync some for each input.
    if Path("/dev/shm").is_dir():
        os.environ.setdefault("TMPDIR", "/dev/shm")
    build: list[str | Path] = [
        "--fuzz-dir",
        CRATE,
        "--target-dir",
        WORK,
        "--features=libfuzzer",
        "--codegen-units=16",
        "--strip-dead-code=true",
    ]
    (finds := WORK / "finds").mkdir(parents=True, exist_ok=True)
    for name in names or targets():
        (corpus := WORK / "corpus" / name).mkdir(parents=True, exist_ok=True)
        os.environ["TOKENLOOM_FUZZ_CORPUS"] = str(corpus)
        limits = [f"-max_total_time={seconds}", "-timeout=20", "-max_len=4096", f"-artifact_prefix={finds / name}-"]
        run("cargo", "fuzz", "run", *build, name, corpus, "--", *limits, "-print_final_stats=1")
