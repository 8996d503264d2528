"""Web pages: the extractors beside Resiliparse, and the whole job, from WARC to a store, beside datatrove.

The pages are the `.html` files below the folder in TOKENLOOM_PAGES, or else `web/html` in TOKENLOOM_TEST_DATA.
"""

import gzip
import json
import os
import random
import shutil
import statistics
import sys
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import accumulate, cycle, islice
from pathlib import Path

from benches.curate_inputs import curated, datatrove
from benches.curate_quality import word_f1
from benches.measure import BenchError, Sample, race, run
from benches.report import Figure, number, speedup
from benches.workbench import Workbench

SPEED_BYTES = 30_000_000
SLOW_BYTES = 10_000_000
FINEWEB_STAGES = ["--stages", "language,quality,fuzzy-dedup,pii", "--languages", "en"]


def _pages(bench: Workbench) -> list[bytes]:
    """A seeded sample, as large as the slower contenders have time for."""
    data = os.environ.get("TOKENLOOM_TEST_DATA")
    folder = os.environ.get("TOKENLOOM_PAGES") or (data and f"{data}/web/html")
    paths = sorted(filter(Path.is_file, Path(folder).rglob("*.html"))) if folder else []
    if not paths:
        raise BenchError("there are no pages; set TOKENLOOM_PAGES to a folder of .html files")
    random.Random(0).shuffle(paths)
    sizes = accumulate(path.stat().st_size for path in paths)
    return [path.read_bytes() for path in paths[: 2 + sum(size <= bench.scaled(SLOW_BYTES) for size in sizes)]]


def _warc(pages: Iterable[bytes]) -> Iterator[bytes]:
    """A record for each page, as Common Crawl writes them. Its id is its index."""
    for at, page in enumerate(pages):
        response = b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n\r\n" + page
        header = (
            f"WARC/1.0\r\nWARC-Type: response\r\nWARC-Date: 2024-01-01T00:00:00Z\r\nWARC-Record-ID: <{at}>\r\n"
            f"WARC-Target-URI: https://example.org/{at}\r\nWARC-Identified-Payload-Type: text/html\r\n"
            f"Content-Type: application/http; msgtype=response\r\nContent-Length: {len(response)}\r\n\r\n"
        )
        yield header.encode() + response + b"\r\n\r\n"


def _extract(bench: Workbench, source: Path, extractor: str) -> Sample:
    out = bench.scratch / "extracted"
    sample = run([bench.tokenloom, "curate", source, "--out", out, "--extractor", extractor, "--workers", 0])
    shutil.rmtree(out)
    return sample


def _resiliparse(source: Path) -> Sample:
    sample: Sample = json.loads(run([sys.executable, "-P", "-m", "benches.curate_resiliparse", source])["stdout"])
    return sample


def extraction(bench: Workbench) -> Iterator[Figure]:
    from benches.curate_resiliparse import decoded, main_text

    pages, once, repeated = _pages(bench), bench.scratch / "once.warc", bench.scratch / "repeated.warc"
    size = sum(map(len, pages))
    copies = max(1, bench.scaled(SPEED_BYTES) // size)
    once.write_bytes(b"".join(_warc(pages)))
    repeated.write_bytes(b"".join(_warc(islice(cycle(pages), copies * len(pages)))))
    contenders = {
        "tokenloom": partial(_extract, bench, repeated, "fast"),
        "Resiliparse": partial(_resiliparse, repeated),
    }
    note = f"{len(pages)} pages, {copies} times over, {number(copies * size / 1e6)} MB"
    yield speedup("--extractor fast, one core", 1, *race(contenders, bench.rounds), note=note)
    (default,) = race({"tokenloom": partial(_extract, bench, once, "trafilatura")}, bench.rounds)
    speed = size / 1e6 / default["seconds"]
    yield Figure("the default extractor, one core", speed, " MB/s", "≥", None, f"{len(pages)} pages", [default])

    wanted = curated(bench.tokenloom, once, bench.scratch / "extracted", "--stages", "language")
    found = curated(bench.tokenloom, once, bench.scratch / "extracted", "--extractor", "fast")
    for language in ("en", "zh"):
        texts = {at: record["text"] for at, record in wanted.items() if record.get("language") == language}
        if texts:
            ours = statistics.mean(word_f1(text, found[at]["text"]) for at, text in texts.items())
            peer = statistics.mean(word_f1(text, main_text(decoded(pages[int(at)]))) for at, text in texts.items())
            detail = f"mean of {len(texts)} pages, against the default extractor; the target is Resiliparse's"
            yield Figure(f"--extractor fast, word F1 on {language}", ours, "%", "≥", peer, detail, [])
    once.unlink()
    repeated.unlink()


def _to_store(bench: Workbench, source: Path, extractor: str) -> Sample:
    out, store = bench.scratch / "crawl-curated", bench.scratch / "crawl-store"
    first = run([bench.tokenloom, "curate", source, "--out", out, "--extractor", extractor, "--json", *FINEWEB_STAGES])
    second = run([bench.tokenloom, "prepare", out, "--out", store])
    shutil.rmtree(out)
    shutil.rmtree(store)
    return {"seconds": first["seconds"] + second["seconds"], "kept": json.loads(first["stdout"])["kept"]}


def whole_job(bench: Workbench) -> Iterator[Figure]:
    pages, folder, cores = _pages(bench), bench.scratch / "crawl", len(os.sched_getaffinity(0))
    folder.mkdir()
    # datatrove gives a core one file, so the files get equal shares.
    records = sorted(_warc(pages), key=len)
    for core in range(cores):
        (folder / f"{core}.warc.gz").write_bytes(b"".join(map(gzip.compress, records[core::cores])))
    contenders = {name: partial(_to_store, bench, folder, name) for name in ("fast", "trafilatura")}
    contenders["datatrove"] = partial(datatrove, bench, "fineweb", folder)
    *ours, peer = race(contenders, bench.rounds)
    for series in ours:
        size = number(sum(map(len, pages)) / 1e6)
        note = f"{len(pages)} pages, {size} MB, of which {series['kept']:.0f} and {peer['kept']:.0f} are kept"
        yield speedup(f"WARC to a store, --extractor {series.name}", 10, series, peer, note=note)
    shutil.rmtree(folder)
