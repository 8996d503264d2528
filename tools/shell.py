"""What every command shares: where things are, how to speak, and how to start a program."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RELEASE = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release"
# torch-sys takes minutes to compile, once for each profile and package selection, so there is one of each.
CARGO_FLAGS = ("--release", "--workspace")


class SetupError(Exception):
    """The machine lacks something. The message says what, and what to do."""


def cache() -> Path:
    """The per-user folder that all checkouts share."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "tokenloom"


def say(message: str) -> None:
    print(f"x: {message}", file=sys.stderr, flush=True)


def run(*command: str | Path) -> None:
    """Runs a step in the checkout. Its output goes to stderr, which keeps stdout for the job's result."""
    words = [str(word) for word in command]
    say(shlex.join([Path(words[0]).name, *words[1:]]))
    subprocess.run(words, cwd=ROOT, stdout=sys.stderr, check=True)


def output(*command: str | Path) -> str:
    return subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout
