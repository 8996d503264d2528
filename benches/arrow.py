"""`prepare` from Arrow, beside JSONL and `datasets.map`. Run as a module, it is one contender of that race."""

import json
import os
import shutil
import sys
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from benches.measure import race, require_agreement, self_timed
from benches.peers import Report, timed
from benches.report import Figure, duration, speedup
from benches.stores import read_documents
from benches.workbench import Workbench

MODEL = "openai-community/gpt2"
#: As `datasets` writes its files, and as its `map` takes them.
BATCH_ROWS = 1000


def arrow(bench: Workbench) -> Iterator[Figure]:
    """Each side is timed from Python once it has loaded, until its ids are in files."""
    corpus, file, cores = bench.corpora[0], bench.scratch / "corpus.arrow", len(os.sched_getaffinity(0))
    with corpus.open(encoding="utf-8") as lines:
        table = pa.table({"text": [json.loads(line)["text"] for line in lines if line.strip()]})
    with pa.ipc.new_stream(file, table.schema) as writer:
        writer.write_table(table, BATCH_ROWS)

    def contender(*arguments: object) -> Callable[[], Report]:
        return partial(self_timed, [sys.executable, "-P", "-m", "benches.arrow", bench.scratch / "out", *arguments])

    contenders = {
        "JSONL": contender("path", corpus),
        "an Arrow table": contender("table", file),
        "an Arrow file": contender("path", file),
        "datasets.map with threads": contender("map", file, 1),
        f"datasets.map with {cores} processes": contender("map", file, cores),
    }
    jsonl, from_table, from_file, *peers = results = race(contenders, bench.rounds)
    file.unlink()
    require_agreement(*results)
    for ours in (from_table, from_file):
        detail = f"{duration(ours['seconds'])}, and {duration(jsonl['seconds'])} on {corpus.name}"
        share = 100 * ours["seconds"] / jsonl["seconds"]
        yield Figure(
            f"prepare from {ours.name}, share of the time on JSONL", share, "%", "≤", 115, detail, [ours, jsonl]
        )
        yield speedup(f"prepare from {ours.name}, against datasets.map's best", 20, ours, *peers)


def _checksums(ids: NDArray[Any], lengths: NDArray[Any]) -> list[int]:
    return [zlib.crc32(values.astype(np.uint32).tobytes()) for values in (ids, lengths[lengths > 0])]


def _path(out: Path, inputs: Any) -> Report:
    import tokenloom

    _, report = timed(lambda: tokenloom.prepare(inputs, out, special="parse", eos=False))
    ids, offsets = read_documents(out)
    return report | {"output": _checksums(ids, np.diff(offsets))}


def _table(out: Path, file: str) -> Report:
    return _path(out, pa.ipc.open_stream(Path(file).read_bytes()).read_all())


def _map(out: Path, file: str, processes: str) -> Report:
    """The tokenizer's own batch call that makes no offsets, which is faster than transformers' wrapper of it."""
    os.environ["TOKENIZERS_PARALLELISM"] = str(processes == "1").lower()
    import datasets
    from tokenizers import Tokenizer

    datasets.disable_progress_bars()
    dataset, tokenizer = datasets.Dataset.from_file(file), Tokenizer.from_pretrained(MODEL)

    def tokenize(texts: list[str]) -> dict[str, list[list[int]]]:
        return {"input_ids": [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]}

    out.mkdir()
    mapped, report = timed(
        lambda: dataset.map(
            tokenize,
            input_columns="text",
            remove_columns="text",
            batched=True,
            batch_size=BATCH_ROWS,
            num_proc=None if processes == "1" else int(processes),
            cache_file_name=str(out / "ids.arrow"),
            new_fingerprint="ids",  # Otherwise it pickles the tokenizer to hash it.
        )
    )
    column = mapped.data.column("input_ids").combine_chunks()
    return report | {"output": _checksums(column.flatten().to_numpy(), column.value_lengths().to_numpy())}


JOBS: dict[str, Callable[[Workbench], Iterator[Figure]]] = {"arrow": arrow}

if __name__ == "__main__":
    sides: dict[str, Callable[..., Report]] = {"path": _path, "table": _table, "map": _map}
    print(json.dumps(sides[sys.argv[2]](Path(sys.argv[1]), *sys.argv[3:])))
    shutil.rmtree(sys.argv[1])
