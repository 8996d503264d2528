"""Curation beside datatrove: the same documents and cores, from JSONL to kept JSONL."""

import json
import os
import resource
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benches import curate_pages, curate_quality
from benches.curate_inputs import datatrove, read_texts, write_texts
from benches.measure import BenchError, Sample, race, run
from benches.report import Figure, duration, number, speedup
from benches.workbench import Workbench

SPEED_BYTES = 12_000_000
GROWTH_BYTES = 40_000_000
MEMORY_LIMIT_MB = 100
DEDUP_BYTES = 10_000_000
DEDUP_TASKS = 25


def _ours(bench: Workbench, source: Path, *flags: object) -> Sample:
    out = bench.scratch / "curated"
    sample = run([bench.tokenloom, "curate", source, "--out", out, "--json", *flags], watch_memory=True)
    shutil.rmtree(out)
    report = json.loads(sample["stdout"])
    return sample | {"input": report["input"], "kept": report["kept"]}


def speed(bench: Workbench) -> Iterator[Figure]:
    texts = read_texts(bench.corpora[0], size_bytes=bench.scaled(SPEED_BYTES))
    # datatrove gives a core one file.
    folder, cores = bench.scratch / "curate-speed", len(os.sched_getaffinity(0))
    for core in range(cores):
        write_texts(folder / f"{core}.jsonl", texts[core::cores])
    for stage in ("quality", "fuzzy-dedup"):
        contenders = {
            "tokenloom": partial(_ours, bench, folder, "--stages", stage),
            "datatrove": partial(datatrove, bench, stage, folder),
        }
        ours, peer = race(contenders, bench.rounds)
        if abs(ours["kept"] - peer["kept"]) > 0.05 * len(texts) + 1:
            raise BenchError(f"{stage} kept {ours['kept']} documents here and {peer['kept']} in datatrove")
        note = f"{len(texts)} documents, of which {ours['kept']:.0f} and {peer['kept']:.0f} are kept"
        yield speedup(f"curate {stage}, against datatrove", 20, ours, peer, note=note)
    shutil.rmtree(folder)


def _ten_files(bench: Workbench, size_bytes: int) -> Path:
    """Short documents, which give the most keys to sort. Every copy of the text has other letters."""
    texts = read_texts(bench.corpora[0], size_bytes=bench.scaled(size_bytes))
    pieces = [text[at : at + 1000] for text in texts for at in range(0, len(text), 1000)]
    pieces += [f"{piece} again" for piece in pieces[::10]]
    folder = bench.scratch / "curate-growth"
    for copy in range(10):
        table = str.maketrans("qzxjkvbywg", "qzxjkvbywg"[copy:] + "qzxjkvbywg"[:copy])
        write_texts(folder / f"{copy}.jsonl", [piece.translate(table) for piece in pieces])
    return folder


def growth(bench: Workbench) -> Iterator[Figure]:
    folder = _ten_files(bench, GROWTH_BYTES)
    jobs = {
        # With other letters the copies would pass for other languages, and go unjudged.
        "quality": ["--stages", "quality", "--set", "quality.language=en"],
        "dedup": ["--stages", "exact-dedup,fuzzy-dedup,paragraph-dedup", "--memory-limit", f"{MEMORY_LIMIT_MB}MB"],
    }
    for name, flags in jobs.items():
        runs = {"1x": partial(_ours, bench, folder / "0.jsonl", *flags), "10x": partial(_ours, bench, folder, *flags)}
        small, large = race(runs, bench.rounds)
        detail = ", ".join(f"{number(one['input'])} documents in {duration(one['seconds'])}" for one in (small, large))
        ratio = large["seconds"] / small["seconds"]
        yield Figure(f"curate {name}, time at ten times the size", ratio, "x", "≤", 12, detail, [small, large])
    detail = f"{number(large['input'])} documents, with --memory-limit {MEMORY_LIMIT_MB}MB"
    yield Figure(
        "curate dedup, private memory", large.largest("private_mb"), " MB", "≤", MEMORY_LIMIT_MB, detail, [large]
    )
    shutil.rmtree(folder)


def _fuzzy_dedup(bench: Workbench, source: Path, shard_bytes: int) -> Sample:
    """Its `seconds` are those of CPU, the kernel's included."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    sample = _ours(bench, source, "--stages", "fuzzy-dedup", "--shard-size", shard_bytes)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return sample | {"seconds": after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime}


def dedup_growth(bench: Workbench) -> Iterator[Figure]:
    folder = _ten_files(bench, DEDUP_BYTES)
    one = folder / "0.jsonl"
    shard_bytes = one.stat().st_size // DEDUP_TASKS
    runs = {
        "1x": partial(_fuzzy_dedup, bench, one, shard_bytes),
        "ten times the tasks": partial(_fuzzy_dedup, bench, one, shard_bytes // 10),
        "ten times the data": partial(_fuzzy_dedup, bench, folder, shard_bytes * 10),
        "ten times both": partial(_fuzzy_dedup, bench, folder, shard_bytes),
    }
    small, *others = race(runs, bench.rounds)
    for large in others:
        detail = ", ".join(
            f"{number(each['input'])} documents in {duration(each['seconds'])}" for each in (small, large)
        )
        name, ratio = f"fuzzy-dedup, CPU at {large.name}", large["seconds"] / small["seconds"]
        yield Figure(name, ratio, "x", "≤", 12, f"{detail}; from {DEDUP_TASKS} tasks", [small, large])
    shutil.rmtree(folder)


JOBS: dict[str, Callable[[Workbench], Iterator[Figure]]] = {
    "curate": speed,
    "curate-growth": growth,
    "curate-dedup": dedup_growth,
    "curate-extract": curate_pages.extraction,
    "curate-crawl": curate_pages.whole_job,
    "curate-quality": curate_quality.all_figures,
}
