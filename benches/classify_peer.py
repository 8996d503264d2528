"""Python's fastText: `train FILE MODEL BYTES BUCKETS`, or `predict FOLDER MODEL OUT`, which times itself."""

import json
import multiprocessing
import sys
import time
from pathlib import Path
from typing import Any

import fasttext

PIECE_CHARS = 500


def train(source: Path, model: Path, size_bytes: str, buckets: str) -> None:
    """A piece's label is its place in the text, so that there is something to learn."""
    text = " ".join(json.loads(line)["text"] for line in source.read_bytes().splitlines())[: int(size_bytes)]
    is_small = model.suffix == ".ftz"
    labels, starts = 176 if is_small else 2, range(0, len(text), PIECE_CHARS)
    lines = (f"__label__l{at * labels // len(text)} {' '.join(text[at : at + PIECE_CHARS].split())}\n" for at in starts)
    (examples := model.with_suffix(".txt")).write_text("".join(lines), "utf-8")
    shape = {"dim": 16, "minn": 2, "maxn": 4, "loss": "hs"} if is_small else {"dim": 100, "wordNgrams": 2}
    # With under ten threads, fastText leaves some of its first weights as it found them in memory.
    trained = fasttext.train_supervised(str(examples), bucket=int(buckets), epoch=1, thread=12, verbose=0, **shape)
    if is_small:
        trained.quantize(cutoff=max(256, int(buckets) // 80), qnorm=True)
    trained.save_model(str(model))


def _score(model: Any, source: Path, out: Path) -> None:
    with source.open("rb") as lines, out.open("w", encoding="utf-8") as kept:
        for record in map(json.loads, lines):
            labels, scores = model.predict(record["text"].replace("\n", " "), k=-1)
            record["classify_score"] = float(scores[labels.index("__label__l0")]) if "__label__l0" in labels else 0.0
            kept.write(json.dumps(record) + "\n")


def predict(source: Path, model: Path, out: str) -> None:
    loaded, kept = fasttext.load_model(str(model)), Path(out, "kept")
    kept.mkdir(parents=True)
    fork = multiprocessing.get_context("fork")
    workers = [fork.Process(target=_score, args=(loaded, file, kept / file.name)) for file in source.iterdir()]
    start = time.perf_counter()
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    print(json.dumps({"seconds": time.perf_counter() - start}))
    sys.exit(any(worker.exitcode for worker in workers))


if __name__ == "__main__":
    job, first, second, *rest = sys.argv[1:]
    (train if job == "train" else predict)(Path(first), Path(second), *rest)
