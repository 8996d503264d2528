"""datatrove as FineWeb set it up. Run as a program, it times one job from a folder of JSONL to another."""

import json
import os
import sys
import time
from functools import cache
from pathlib import Path
from typing import Any

from datatrove.data import Document
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline import dedup, filters
from datatrove.pipeline.dedup.minhash import MinhashConfig
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter
from datatrove.utils.hashing import HashConfig
from datatrove.utils.text import split_into_words


@cache
def quality_filters() -> list[Any]:
    return [
        filters.GopherRepetitionFilter(),
        filters.GopherQualityFilter(),
        filters.C4QualityFilter(filter_no_terminal_punct=False),
        filters.FineWebQualityFilter(),
    ]


def verdict(text: str) -> tuple[str | None, str]:
    """The first rule that drops `text`, if any, and the text as C4's rules leave it."""
    document = Document(text=text, id="")
    outcomes = (step.filter(document) for step in quality_filters())
    return next((outcome[1] for outcome in outcomes if outcome is not True), None), document.text


def main(job: str, source: str, out: str) -> None:
    cores, config = len(os.sched_getaffinity(0)), MinhashConfig(hash_config=HashConfig(hash_fc="sha1"))
    reader, writer = JsonlReader(source), JsonlWriter(f"{out}/kept", compression=None)
    steps = [(cores, [reader, *quality_filters(), writer])]
    if job == "fuzzy-dedup":
        steps = [
            (cores, [reader, dedup.MinhashDedupSignature(f"{out}/signatures", config)]),
            (config.num_buckets, [dedup.MinhashDedupBuckets(f"{out}/signatures", f"{out}/buckets", config=config)]),
            (1, [dedup.MinhashDedupCluster(f"{out}/buckets", f"{out}/remove", config)]),
            (cores, [reader, dedup.MinhashDedupFilter(f"{out}/remove"), writer]),
        ]
    # spaCy is loaded before the clock starts, and the workers are forked with it.
    split_into_words("Loaded now.")
    start = time.perf_counter()
    for number, (tasks, pipeline) in enumerate(steps):
        logs = f"{out}/logs/{number}"
        LocalPipelineExecutor(pipeline, tasks, min(tasks, cores), logs, start_method="fork").run()
    seconds = time.perf_counter() - start
    kept = sum(path.read_bytes().count(b"\n") for path in Path(out, "kept").iterdir())
    print(json.dumps({"seconds": seconds, "kept": kept}))


if __name__ == "__main__":
    main(*sys.argv[1:])
