"""Times tokenloom beside its peers and checks that their outputs agree.

Exits with 1 if a job fails or outputs differ. A missed target is marked in the table and is no failure.
"""

import argparse
import json
import os
import platform
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path

import pyarrow

from benches import arrow, bucket, chat, classify, curate, scale, speed, steering, tokenizers, train, vocabulary, wheel
from benches.chart import chart
from benches.measure import BenchError
from benches.report import Figure, table
from benches.workbench import Workbench

JOBS: dict[str, Callable[[Workbench], Iterator[Figure]]] = {
    **tokenizers.JOBS,
    "epoch": speed.epoch,
    "serve": speed.serve,
    "embedding": speed.embedding,
    "pack": speed.pack,
    "train": train.train,
    **vocabulary.JOBS,
    **chat.JOBS,
    **steering.JOBS,
    **curate.JOBS,
    "classify": classify.speed,
    **wheel.JOBS,
    **arrow.JOBS,
    "bucket": bucket.bucket,
    "cores": scale.cores,
    "hello": scale.hello,
    "stream": scale.stream,
    "memory": scale.memory,
    "start": scale.start,
    "soak": scale.soak,
}
PEERS = ("torch", "tiktoken", "numpy", "gigatoken", "gigabpe", "transformers", "sentencepiece", "trl")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./x bench", description=__doc__)
    add = parser.add_argument
    add("corpora", metavar="CORPUS", type=Path, nargs="+", help="JSONL with a `text` field, plain, .gz or .zst")
    add("--only", metavar="JOBS", default=",".join(JOBS), help="default: %(default)s")
    add("--rounds", metavar="N", type=int, default=3, help="default: %(default)s")
    add("--scale", metavar="F", type=float, default=1.0, help="shrinks made-up inputs and loops, for a quick trial")
    add("--scratch", metavar="DIR", type=Path, default="/dev/shm", help="a tmpfs with 4 GB free; default: %(default)s")
    add("--json", metavar="FILE", type=Path, help="also write the figures and every round's measurements")
    add("--chart", metavar="FILE", type=Path, help="also draw the speed-ups, as SVG")
    add("--tokenloom", type=Path, required=True, help=argparse.SUPPRESS)
    add("--tensors", type=Path, required=True, help=argparse.SUPPRESS)
    add("--train-gpt", type=Path, required=True, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    arguments.only = arguments.only.split(",")
    folders = [arguments.scratch, *(file.parent for file in (arguments.json, arguments.chart) if file)]
    problems = [
        *(f"there is no job `{job}`; the jobs are {', '.join(JOBS)}" for job in arguments.only if job not in JOBS),
        *(f"{corpus} is not a file" for corpus in arguments.corpora if not corpus.is_file()),
        *(f"{folder} is not a folder" for folder in folders if not folder.is_dir()),
    ]
    if arguments.rounds < 1 or arguments.scale <= 0:
        problems.append("--rounds and --scale must be above 0")
    if len({plain_name(corpus) for corpus in arguments.corpora}) < len(arguments.corpora):
        problems.append("the table goes by file name, so give each corpus its own")
    if sys.platform != "linux":
        problems.append("memory is read from /proc, so the benchmarks need Linux")
    if problems:
        parser.error(problems[0])
    return arguments


def plain_name(corpus: Path) -> str:
    return corpus.name.removesuffix(".gz").removesuffix(".zst")


def unpack(corpus: Path, folder: Path) -> Path:
    plain = folder / plain_name(corpus)
    with pyarrow.input_stream(corpus) as source, plain.open("wb") as out:
        shutil.copyfileobj(source, out)
    return plain


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores"


def main() -> int:
    arguments = parse_arguments()
    figures: list[Figure] = []
    failures: dict[str, str] = {}
    with tempfile.TemporaryDirectory(prefix="tokenloom-bench-", dir=arguments.scratch) as scratch:
        (inputs := Path(scratch) / "corpora").mkdir()
        corpora = [unpack(corpus, inputs) for corpus in arguments.corpora]
        programs = arguments.tokenloom, arguments.tensors, arguments.train_gpt
        bench = Workbench(*programs, corpora, Path(scratch), arguments.rounds, arguments.scale)
        for job in arguments.only:
            print(job, file=sys.stderr)
            try:
                for figure in JOBS[job](bench):
                    figures.append(figure)
            except (BenchError, OSError) as error:
                failures[job] = str(error)
                print(f"  failed: {error}", file=sys.stderr)

    versions = {peer: version(peer) for peer in PEERS}
    print(f"{machine()}; {', '.join(f'{peer} {release}' for peer, release in versions.items())}.")
    print(f"Times are medians of {arguments.rounds} rounds; private memory is the largest seen.")
    if arguments.scale != 1:
        print(f"A trial at {arguments.scale} of full size: the targets are meant for full size.")
    print(f"\n{table(figures, arguments.rounds)}")
    for job, reason in failures.items():
        print(f"\n{job} FAILED: {reason}")
    if arguments.json:
        about = {"machine": machine(), "versions": versions, "rounds": arguments.rounds, "scale": arguments.scale}
        results = {"figures": [figure.as_json() for figure in figures], "failures": failures}
        arguments.json.write_text(json.dumps(about | results, indent=1, ensure_ascii=False) + "\n")
    if arguments.chart:
        arguments.chart.write_text(chart(figures))
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
