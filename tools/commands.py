"""The commands of `./x`. Each takes the rest of the command line and returns an exit status."""

import os
import subprocess
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from tools import bundle, fuzz, newest, packages, skips, toolchain, wheel
from tools.environment import set_up
from tools.shell import CARGO_FLAGS, RELEASE, ROOT, SetupError, run, say


def _build() -> None:
    run("cargo", "build", *CARGO_FLAGS, "--bins")


def run_job(arguments: list[str]) -> int:
    """[ARG...]  build, then `tokenloom run ARG...`; with no input, on the built-in sample"""
    set_up(builds=True)
    _build()
    return subprocess.call([RELEASE / "tokenloom", "run", *arguments])


def build(arguments: list[str]) -> int:
    """build target/release/tokenloom and tokenloom-torch"""
    _refuse(arguments)
    set_up(builds=True)
    _build()
    return 0


def test(arguments: list[str]) -> int:
    """[ARG...]  run every test, or those that `cargo test ARG...` selects"""
    set_up("test", builds=True)
    separator = [] if "--" in arguments else ["--"]
    command = ["cargo", "test", *CARGO_FLAGS, "--no-fail-fast", *arguments, *separator, "--show-output"]
    with subprocess.Popen(
        command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    ) as cargo:
        skipped = skips.relay(cargo.stdout or [], sys.stdout)
    for reason, count in Counter(skipped).items():
        say(f"{count} skipped: {reason}")
    if skipped and os.environ.get("TOKENLOOM_TEST_DATA"):
        say("TOKENLOOM_TEST_DATA is set, so no test may skip")
        return 1
    python_status = 0 if arguments else test_python([])
    return cargo.returncode or python_status


def test_python(arguments: list[str]) -> int:
    """[ARG...]  build the wheel, and run Python's tests on it, or those that `pytest ARG...` selects"""
    set_up("wheel", "test")
    _build()
    wheel.install()
    return subprocess.call([packages.python(), "-m", "pytest", "--quiet", *arguments], cwd=ROOT)


def build_wheel(arguments: list[str]) -> int:
    """build the Python package in target/wheels; it needs no PyTorch"""
    _refuse(arguments)
    toolchain.check()
    packages.install("wheel")
    print(wheel.build())
    return 0


def lint(arguments: list[str]) -> int:
    """rustfmt, clippy, ruff and mypy, with warnings as errors"""
    _refuse(arguments)
    set_up("test")
    run("cargo", "fmt", "--all", "--check")
    run("cargo", "clippy", "--workspace", "--all-targets", "--features=doc-only,programs", "--", "-Dwarnings")
    # Without libtorch there must still be the command, and every other path that tests/released/api.rs names.
    targets = ("--lib", "--bin=tokenloom", "--test=integration")
    run("cargo", "clippy", "--workspace", "--no-default-features", *targets, "--", "-Dwarnings")
    run(packages.python(), "-m", "ruff", "check")
    run(packages.python(), "-m", "ruff", "format", "--check")
    run(packages.python(), "-m", "mypy")
    return 0


def bench(arguments: list[str]) -> int:
    """CORPUS...  time tokenloom beside its peers; `./x bench --help` has the options"""
    set_up("wheel", "bench")
    _build()
    wheel.install()
    programs = ["--tokenloom", str(RELEASE / "tokenloom"), "--tensors", str(toolchain.build_bench("tensors"))]
    programs += ["--train-gpt", str(toolchain.build_example("train_gpt"))]
    os.environ["PYTHONPATH"] += f"{os.pathsep}{ROOT}"
    return subprocess.call([packages.python(), "-P", "-m", "benches", *programs, *arguments])


def run_fuzzer(arguments: list[str]) -> int:
    """[SECONDS] [TARGET...]  fuzz our own parsers, each for ten minutes or that long"""
    toolchain.check()
    seconds = int(arguments.pop(0)) if arguments and arguments[0].isdecimal() else 600
    fuzz.run_targets(arguments, seconds)
    return 0


def check_newest(arguments: list[str]) -> int:
    """build on the newest supported tch and PyTorch, in target/newest, and run parity there"""
    _refuse(arguments)
    newest.check()
    return 0


def gpu_bundle(arguments: list[str]) -> int:
    """gather the GPU checks in target/gpu-bundle, for a machine with no Rust"""
    _refuse(arguments)
    set_up("wheel")
    _build()
    bundle.make()
    return 0


def setup(arguments: list[str]) -> int:
    """install what the tests need and build nothing; plain cargo works afterwards"""
    _refuse(arguments)
    set_up("wheel", "test")
    say(f"ready, with libtorch from {os.environ['LIBTORCH']}")
    return 0


COMMANDS: dict[str, Callable[[list[str]], int]] = {
    "run": run_job,
    "build": build,
    "wheel": build_wheel,
    "test": test,
    "test-python": test_python,
    "lint": lint,
    "bench": bench,
    "fuzz": run_fuzzer,
    "newest": check_newest,
    "gpu-bundle": gpu_bundle,
    "setup": setup,
}


def _refuse(arguments: list[str]) -> None:
    if arguments:
        raise SetupError(f"this command takes no argument, found `{arguments[0]}`.\n\n{_usage()}")


def _usage() -> str:
    lines = ["usage: ./x COMMAND, where each command first sets up what it needs", ""]
    for name, command in COMMANDS.items():
        takes, _, does = (command.__doc__ or "").rpartition("  ")
        lines.append(f"  {f'{name} {takes}':<28}{does}")
    return "\n".join(lines)


def main(arguments: list[str]) -> int:
    if not arguments or arguments[0] in ("-h", "--help", "help"):
        print(_usage())
        return 0
    try:
        if arguments[0] not in COMMANDS:
            raise SetupError(f"there is no command `{arguments[0]}`.\n\n{_usage()}")
        return COMMANDS[arguments[0]](arguments[1:])
    except (SetupError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except subprocess.CalledProcessError as error:
        say(f"{Path(error.cmd[0]).name} failed with status {error.returncode}")
        return 1
    except KeyboardInterrupt:
        return 130
