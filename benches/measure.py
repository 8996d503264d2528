"""Running contenders: each in a fresh process, taking turns, so that a machine's drift hits all alike."""

import json
import shlex
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

# A contender whose round takes longer than this runs no further round.
SLOW_SECONDS = 20
POLL_SECONDS = 0.004

Command = Sequence[object]
Sample = dict[str, Any]


class BenchError(Exception):
    """A contender failed, or its output differs from another's."""


def status_mb(process: int | str, key: str) -> float:
    """A line of `/proc/PID/status`, in millions of bytes. It is 0 once the process has ended."""
    try:
        _, found, rest = Path(f"/proc/{process}/status").read_text().partition(f"\n{key}:")
    except (FileNotFoundError, ProcessLookupError):
        return 0.0
    return int(rest.split(maxsplit=1)[0]) * 1024 / 1e6 if found else 0.0


def run(command: Command, *, watch_memory: bool = False, lines: int | None = None) -> Sample:
    """Times a whole process, or up to its `lines`th line of output, after which its pipe is closed.

    Private memory is the largest anonymous RSS seen. The kernel keeps no peak for it, so it is polled.
    """
    words = [str(word) for word in command]
    private_mb, done = [0.0], threading.Event()

    def watch(pid: int) -> None:
        while not done.wait(POLL_SECONDS):
            private_mb.append(status_mb(pid, "RssAnon"))

    with tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=errors, text=True) as process:
            assert process.stdout is not None
            if watch_memory:
                threading.Thread(target=watch, args=[process.pid], daemon=True).start()
            if lines is None:
                text = process.communicate()[0]
            else:
                text = "".join(process.stdout.readline() for _ in range(lines))
                private_mb.append(status_mb(process.pid, "RssAnon"))
            seconds = time.perf_counter() - start
            done.set()
        if process.returncode != 0:
            errors.seek(0)
            raise BenchError(f"{shlex.join(words)} ended with status {process.returncode}:\n{errors.read()[-2000:]}")
    return {"seconds": seconds, "stdout": text} | ({"private_mb": max(private_mb)} if watch_memory else {})


def self_timed(command: Command) -> Sample:
    """Runs a program that times its own work and prints a JSON line, and adds how long it took to load."""
    spawned_at = time.time()
    sample: Sample = json.loads(run(command)["stdout"].splitlines()[-1])
    sample["load_seconds"] = sample.pop("ready_at") - spawned_at
    return sample


@dataclass
class Series:
    """One contender's rounds. Indexing gives the median of a measurement."""

    name: str
    samples: list[Sample] = field(default_factory=list)

    def __getitem__(self, key: str) -> float:
        return float(statistics.median(sample[key] for sample in self.samples))

    def largest(self, key: str) -> float:
        return float(max(sample[key] for sample in self.samples))


def race(contenders: Mapping[str, Callable[[], Sample]], rounds: int) -> list[Series]:
    results = [Series(name) for name in contenders]
    for _ in range(rounds):
        for series in results:
            if not (series.samples and series["seconds"] > SLOW_SECONDS):
                sample = contenders[series.name]()
                sample.pop("stdout", None)
                series.samples.append(sample)
                print(f"  {series.name}: {sample['seconds']:.3f} s", file=sys.stderr)
    return results


def require_agreement(*contenders: Series) -> None:
    """Every round of every contender must have given the same output."""
    outputs = {(series.name, json.dumps(sample["output"])) for series in contenders for sample in series.samples}
    if len({output for _, output in outputs}) != 1:
        raise BenchError("outputs differ: " + "; ".join(f"{name} gave {output}" for name, output in sorted(outputs)))
