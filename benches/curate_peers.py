"""datatrove as FineWeb set it up. Run as a program, it times one job from a folder of JSONL or WARC to another."""

import importlib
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
from datatrove.pipeline.extractors import Trafilatura
from datatrove.pipeline.formatters import PIIFormatter
from datatrove.pipeline.readers import JsonlReader, WarcReader
from datatrove.pipeline.tokens import DocumentTokenizer
from datatrove.pipeline.writers import JsonlWriter
from datatrove.utils.hashing import HashConfig
from datatrove.utils.text import split_into_words
from huggingface_hub import hf_hub_download


@cache
def quality_filters(language: str = "en") -> list[Any]:
    if language == "en":
        return [
            filters.GopherRepetitionFilter(),
            filters.GopherQualityFilter(),
            filters.C4QualityFilter(filter_no_terminal_punct=False),
            filters.FineWebQualityFilter(),
        ]
    # FineWeb 2's settings for Mandarin. Given plain `zh`, datatrove would split at spaces.
    language = "cmn_Hani"
    return [
        filters.GopherRepetitionFilter(
            dup_line_frac=0.287,
            dup_para_frac=0,
            dup_line_char_frac=0,
            dup_para_char_frac=0,
            top_n_grams=((2, 0.256), (3, 0.201), (4, 0.171)),
            dup_n_grams=((5, 0.198), (6, 0.182), (7, 0.167), (8, 0.154), (9, 0.14), (10, 0.127)),
            language=language,
        ),
        filters.GopherQualityFilter(
            min_avg_word_length=1,
            max_avg_word_length=5,
            max_non_alpha_words_ratio=0.735,
            stop_words=list("的年在月是和日了於·為有被人中为他與後也而由"),
            language=language,
        ),
        filters.FineWebQualityFilter(
            line_punct_thr=0.106, short_line_thr=1, char_duplicates_ratio=0.1, new_line_ratio=0.178, language=language
        ),
    ]


def verdict(language: str, text: str) -> tuple[str | None, str]:
    """The first rule that drops `text`, if any, and the text as C4's rules leave it."""
    document = Document(text=text, id="")
    outcomes = (step.filter(document) for step in quality_filters(language))
    return next((outcome[1] for outcome in outcomes if outcome is not True), None), document.text


def _steps(job: str, source: str, out: str, cores: int) -> list[tuple[int, list[Any]]]:
    """Each pipeline, with its number of tasks."""
    reader, writer = JsonlReader(source), JsonlWriter(f"{out}/kept", compression=None)
    if job == "quality":
        return [(cores, [reader, *quality_filters(), writer])]
    first, last = [reader], [writer]
    if job == "fineweb":
        # FineWeb's URL and language filters need downloads. Leaving them out only spares datatrove work on English.
        # A page is given time, so that none is passed over.
        importlib.import_module("trafilatura")  # Before the clock starts, as spaCy is.
        extractor = Trafilatura(favour_precision=True, timeout=60)
        first = [WarcReader(source), extractor, *quality_filters(), JsonlWriter(f"{out}/filtered", compression=None)]
        reader, gpt2 = JsonlReader(f"{out}/filtered"), hf_hub_download("openai-community/gpt2", "tokenizer.json")
        tokenizer = DocumentTokenizer(f"{out}/store", gpt2, eos_token="<|endoftext|>", shuffle_documents=False)
        last = [PIIFormatter(), writer, tokenizer]
    # SHA-1 is FineWeb's choice, and datatrove's xxhash mode needs xxhash below 4.
    config = MinhashConfig(hash_config=HashConfig(hash_fc="sha1"))
    return [
        (cores, [*first, dedup.MinhashDedupSignature(f"{out}/signatures", config)]),
        (config.num_buckets, [dedup.MinhashDedupBuckets(f"{out}/signatures", f"{out}/buckets", config=config)]),
        (1, [dedup.MinhashDedupCluster(f"{out}/buckets", f"{out}/remove", config)]),
        (cores, [reader, dedup.MinhashDedupFilter(f"{out}/remove"), *last]),
    ]


def main(job: str, source: str, out: str) -> None:
    cores = len(os.sched_getaffinity(0))
    steps = _steps(job, source, out, cores)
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
