"""Finding the Rust tests that skipped. Such a test passes, having printed `skipped: WHY`."""

from collections.abc import Iterable
from typing import TextIO


def relay(lines: Iterable[str], out: TextIO) -> list[str]:
    """Copies the output of `cargo test -- --show-output` to `out`, less what passing tests printed.

    Returns the reasons for which tests skipped.
    """
    reasons = []
    hidden = False
    for line in lines:
        if line.startswith("skipped: "):
            reasons.append(line.removeprefix("skipped: ").strip())
        if line == "successes:\n":
            hidden = True
        elif line == "failures:\n" or line.startswith("test result: "):
            hidden = False
        if not hidden:
            print(line, end="", file=out, flush=True)
    return reasons
