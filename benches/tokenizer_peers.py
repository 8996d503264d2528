"""The peers' side of `prepare`: JSONL to a file of ids as wide as ours, timed once the tokenizer has loaded."""

import json
import os
import sys
import zlib
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benches.measure import Sample
from benches.peers import timed

Work = Callable[[], NDArray[Any]]


def _width(vocab_size: int) -> type[np.unsignedinteger[Any]]:
    return np.uint16 if vocab_size <= 1 << 16 else np.uint32


def _texts(corpus: str) -> list[str]:
    import orjson

    with Path(corpus).open("rb") as lines:
        return [orjson.loads(line)["text"] for line in lines]


def _gigatoken(source: str, corpus: str) -> Work:
    import awkward
    import gigatoken

    tokenizer = gigatoken.Tokenizer(source) if source.endswith(".json") else gigatoken.Tokenizer.from_tiktoken(source)
    records, width = gigatoken.JsonlFileSource([corpus], field="text"), _width(tokenizer.vocab_size)
    return lambda: np.asarray(awkward.to_numpy(awkward.flatten(tokenizer.encode_files(records))), width)


def _tokenizers(source: str, corpus: str) -> Work:
    """Release 1, which is fast only when compiled."""
    import tokenizers

    loaded: Any = tokenizers.Tokenizer.from_file(source)
    tokenizer = loaded.compile()
    width = _width(tokenizer.get_vocab_size())

    def work() -> NDArray[Any]:
        encodings = tokenizer.encode_batch(_texts(corpus), add_special_tokens=False, padding=None, truncation=None)
        return np.concatenate([np.from_dlpack(one.ids_dlpack) for one in encodings], dtype=width, casting="unsafe")

    return work


def _sentencepiece(source: str, corpus: str) -> Work:
    from sentencepiece import SentencePieceProcessor

    model, threads = SentencePieceProcessor(model_file=source), len(os.sched_getaffinity(0))
    return lambda: np.fromiter(chain.from_iterable(model.encode(_texts(corpus), num_threads=threads)), np.uint16)


def _peer(name: str, source: str, corpus: str, out: str) -> Sample:
    work = {"gigatoken": _gigatoken, "tokenizers": _tokenizers, "sentencepiece": _sentencepiece}[name](source, corpus)
    _, report = timed(lambda: work().tofile(out))
    crc = zlib.crc32(Path(out).read_bytes())
    Path(out).unlink()
    return report | {"output": crc}


if __name__ == "__main__":
    print(json.dumps(_peer(*sys.argv[1:])))
