"""The job that races examples/train_gpt against its PyTorch twin."""

import json
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benches.measure import BenchError, Command, Sample, race, run
from benches.report import Figure, number
from benches.workbench import Workbench

TWIN = Path(__file__).resolve().parents[1] / "examples/train_gpt/twin.py"
TEXT_BYTES = 2_000_000
CONFIG = """\
inputs = ["train.jsonl"]
max_length = 64
batch_size = 4
dim = 128
device = "cpu"
out = "train-run"
validation.every = 0
checkpoint.every = 0
sample.tokens = 0
"""


def train(bench: Workbench) -> Iterator[Figure]:
    """Each side times its own steps after the first, from asking for the batch to reading the loss."""
    with bench.corpora[0].open("rb") as lines:
        (bench.scratch / "train.jsonl").write_bytes(b"".join(lines.readlines(TEXT_BYTES)))
    (config := bench.scratch / "train.toml").write_text(CONFIG)
    steps = 1 + bench.scaled(20)

    def summary(command: Command) -> Sample:
        sample = run([*command, config, f"--steps={steps}"])
        return sample | dict(json.loads(sample["stdout"]))

    commands: dict[str, Command] = {
        "tokenloom": [bench.train_gpt, "--json", "--overwrite"],
        "PyTorch": [sys.executable, TWIN],
    }
    ours, twin = race({name: partial(summary, command) for name, command in commands.items()}, bench.rounds)
    curves = [sample["losses"] for sample in ours.samples + twin.samples]
    apart = max(max(losses) - min(losses) for losses in zip(*curves, strict=True))
    if not apart <= 1e-5:
        raise BenchError(f"the losses differ by up to {apart:.1e}")

    rates = ", ".join(f"{series.name} {number(series['tokens_per_second'])}" for series in (ours, twin))
    ratio = ours["tokens_per_second"] / twin["tokens_per_second"]
    detail = f"{rates} tokens a second; {steps} steps of 4 x 64, losses at most {apart:.1g} apart"
    yield Figure("train, against the PyTorch twin", ratio, "x", "≥", 1, detail, [ours, twin])
    share, detail = 100 * ours["data_wait_share"], f"PyTorch {number(100 * twin['data_wait_share'])}%"
    yield Figure("train, share of a step waiting for data", share, "%", "<", 1, detail, [ours, twin])
