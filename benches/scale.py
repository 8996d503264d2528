"""The jobs that show time and memory staying in bounds as the data, the cores and the run grow."""

import os
import shutil
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benches import stores
from benches.measure import BenchError, Command, Sample, race, run
from benches.report import Figure, duration, number
from benches.workbench import Workbench

PRIVATE_MB = 200
# Ten times the input may take this many times as long and still count as proportional.
PROPORTIONAL = 12.5


def memory(bench: Workbench) -> Iterator[Figure]:
    """`prepare` and `--stream` with two workers, at 100 MB and 1 GB, in the two worst shapes of input."""

    def prepare(source: Path) -> Sample:
        out = bench.scratch / "out"
        sample = run([bench.tokenloom, "prepare", source, "--workers=2", "--out", out], watch_memory=True)
        shutil.rmtree(out)
        return sample

    def stream(source: Path) -> Sample:
        return run([bench.tokenloom, "batches", source, "--workers=2", "--stream", "--stats"], watch_memory=True)

    for shape, make in {"one text": bench.huge_text, "tiny records": bench.tiny_records}.items():
        sources = {f"{number(size / 1e6)} MB": make(size) for size in (bench.scaled(10**8), bench.scaled(10**9))}
        for job in (prepare, stream):
            name = f"{job.__name__} {shape}"
            small, large = both = race({size: partial(job, path) for size, path in sources.items()}, bench.rounds)
            peaks = ", ".join(f"{number(series.largest('private_mb'))} MB at {series.name}" for series in both)
            peak = max(series.largest("private_mb") for series in both)
            yield Figure(f"{name}, private memory", peak, " MB", "<", PRIVATE_MB, peaks, both)
            times = ", ".join(f"{duration(series['seconds'])} at {series.name}" for series in both)
            growth = large["seconds"] / small["seconds"]
            yield Figure(f"{name}, time for 10x the input", growth, "x", "≤", PROPORTIONAL, times, both)
        for path in sources.values():
            path.unlink()


def cores(bench: Workbench) -> Iterator[Figure]:
    """`prepare` on one core and on two, beside the least that its reading and writing can take."""
    corpus, out = bench.corpora[0], bench.scratch / "out"

    def prepare(count: int) -> Sample:
        chosen = ",".join(map(str, sorted(os.sched_getaffinity(0))[:count]))
        sample = run(["taskset", "--cpu-list", chosen, bench.tokenloom, "prepare", corpus, "--out", out])
        shutil.rmtree(out)
        return sample

    def floor() -> Sample:
        block, start = memoryview(bytearray(256 << 10)), time.perf_counter()
        with corpus.open("rb", buffering=0) as source, out.open("wb", buffering=0) as sink:
            while count := source.readinto(block):
                sink.write(block[: count // 2])
        seconds = time.perf_counter() - start
        out.unlink()
        return {"seconds": seconds}

    one, two, least = race(
        {"one core": partial(prepare, 1), "two cores": partial(prepare, 2), "floor": floor}, bench.rounds
    )
    size_mb = corpus.stat().st_size / 1e6
    rates = ", ".join(f"{number(size_mb / series['seconds'])} MB/s on {series.name}" for series in (one, two))
    gain = one["seconds"] / two["seconds"]
    yield Figure(f"prepare {corpus.name}, two cores against one", gain, "x", "≥", None, rates, [one, two])
    detail = "one thread reads it and writes half as much"
    yield Figure(f"I/O floor for {corpus.name}", 1000 * least["seconds"], " ms", "≤", None, detail, [least])


def hello(bench: Workbench) -> Iterator[Figure]:
    (ours,) = race({"tokenloom": partial(run, [bench.tokenloom, "encode", "--text", "hi"])}, bench.rounds)
    yield Figure("encode --text hi, start to exit", 1000 * ours["seconds"], " ms", "≤", 20, "", [ours])


def soak(bench: Workbench) -> Iterator[Figure]:
    """What a long run of batches, with early drops and restarts, holds at its end that it did not at a tenth."""
    batches = bench.scaled(10**6)
    (ours,) = race({"tokenloom": bench.ours("soak", bench.store(bench.corpora[0]), batches)}, 1)
    name = f"{batches:,} batches in {ours['restarts']:,.0f} restarts, growth in"
    for what, unit, allowed in [("memory", " MB", 2), ("threads", "", 0), ("files", "", 0), ("mappings", "", 8)]:
        early, late = (ours.samples[0][when][what] for when in ("early", "late"))
        detail = f"{number(early)}{unit} at a tenth, {number(late)}{unit} at the end"
        yield Figure(f"{name} {what}", late - early, unit, "≤", allowed, detail, [])


def stream(bench: Workbench) -> Iterator[Figure]:
    """From starting the process to reading its first batch."""
    batches = [bench.tokenloom, "batches", bench.corpora[0]]
    streamed, held = (run([*batches, flag], lines=2000)["stdout"] for flag in ("--stream", "--no-shuffle"))
    if not streamed or streamed != held:
        raise BenchError("--stream and --no-shuffle differ within the first 2,000 batches")
    (ours,) = race({"tokenloom": partial(run, [*batches, "--stream"], lines=1)}, bench.rounds)
    detail = f"{bench.corpora[0].name}, from the start of the process"
    yield Figure("first batch with --stream", 1000 * ours["seconds"], " ms", "≤", 50, detail, [ours])


def start(bench: Workbench) -> Iterator[Figure]:
    """The first batch from very large stores, at the start and on resuming in the middle of an epoch."""
    store = bench.store_of_documents(bench.scaled(10**7))
    documents, rows = stores.document_count(store), stores.token_count(store) // 256
    for layout, row_count, flags in [
        ("padded", documents, ["--layout=padded"]),
        ("cut", rows, ["--layout=packed", "--packing=cut"]),
        ("best-fit", rows, ["--layout=packed", "--packing=best-fit"]),
        ("repacked", rows, ["--layout=packed", "--packing=best-fit", "--repack"]),
    ]:
        yield from _first_batch(bench, f"{documents:,} documents, {layout}", row_count, [store, *flags])
    shutil.rmtree(store)

    store = bench.store_of_tokens(bench.scaled(10**9) + 256)
    windows = stores.token_count(store) - 256
    yield from _first_batch(bench, f"{windows:,} windows, feistel", windows, [store, "--stride=1", "--order=feistel"])
    shutil.rmtree(store)


def _first_batch(bench: Workbench, name: str, rows: int, arguments: Command) -> Iterator[Figure]:
    batches, state = [bench.tokenloom, "batches", *arguments], bench.scratch / "state.json"
    # With this many ranks of one row each, two steps reach the middle of the epoch.
    wide = [*batches, "--batch-size=1", "--rank=0", f"--world-size={max(1, rows // 4)}"]
    run([*wide, "--steps=2", "--save-state", state])
    unbroken = run([*wide, "--steps=3"])["stdout"].splitlines(keepends=True)[2]
    if run([*wide, "--resume", state], lines=1)["stdout"] != unbroken:
        raise BenchError(f"{name}: the resumed run differs from the unbroken one")

    commands = {"at the start": batches, "resumed": [*batches, "--resume", state]}
    both = race(
        {when: partial(run, words, watch_memory=True, lines=1) for when, words in commands.items()}, bench.rounds
    )
    times = ", ".join(f"{duration(series['seconds'])} {series.name}" for series in both)
    yield Figure(f"{name}, first batch", max(series["seconds"] for series in both), " s", "≤", 1, times, both)
    peaks = ", ".join(f"{number(series.largest('private_mb'))} MB {series.name}" for series in both)
    peak = max(series.largest("private_mb") for series in both)
    yield Figure(f"{name}, private memory", peak, " MB", "<", PRIVATE_MB, peaks, both)
