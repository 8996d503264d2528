"""Documents for the curation jobs: seeded samples of real ones, and what the program and datatrove make of them."""

import json
import random
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyarrow

from benches.measure import Sample, run
from benches.workbench import Workbench

Record = dict[str, Any]


def read_records(path: Path) -> list[Record]:
    with pyarrow.input_stream(path) as source:
        return [json.loads(line) for line in source.read().split(b"\n") if line.strip()]


def read_texts(path: Path, *, count: int | None = None, size_bytes: int | None = None) -> list[str]:
    """A seeded sample, of so many documents or of about so many bytes."""
    texts = [record["text"] for record in read_records(path)]
    random.Random(0).shuffle(texts)
    if size_bytes is not None:
        count = max(2, len(texts) * size_bytes // sum(len(text.encode()) for text in texts))
    return texts[:count]


def write_texts(path: Path, texts: Iterable[str]) -> Path:
    """Writes JSONL in which each record's `id` is its index."""
    path.parent.mkdir(exist_ok=True)
    with path.open("w", encoding="utf-8") as file:
        file.writelines(
            json.dumps({"id": at, "text": text}, ensure_ascii=False) + "\n" for at, text in enumerate(texts)
        )
    return path


def curated(tokenloom: Path, source: Path, out: Path, *flags: object) -> dict[Any, Record]:
    """Every record that `tokenloom curate` writes, by its id. Those that it dropped have `curation`."""
    run([tokenloom, "curate", source, "--out", out, *flags])
    records = {record["id"]: record for path in sorted(out.glob("*/*.jsonl")) for record in read_records(path)}
    shutil.rmtree(out)
    return records


def datatrove(bench: Workbench, job: str, source: Path) -> Sample:
    out = bench.scratch / "datatrove"
    sample: Sample = json.loads(run([sys.executable, "-P", "-m", "benches.curate_peers", job, source, out])["stdout"])
    shutil.rmtree(out)
    return sample
