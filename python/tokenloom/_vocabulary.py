"""Training a tokenizer."""

import json
import os
from collections.abc import Sequence
from typing import Literal, TypedDict, Unpack

from tokenloom import _native, _notes, _objects, _settings
from tokenloom._settings import Data, ReadSettings, Size, StrPath
from tokenloom._tokenizer import Tokenizer


class VocabularySettings(TypedDict, total=False):
    """What shapes a vocabulary."""

    algorithm: Literal["bpe", "wordpiece", "unigram", "word", "character"]
    vocab_size: int
    alphabet: Literal["bytes", "characters"]
    pattern: Literal["gpt2", "cl100k", "llama3", "qwen", "o200k", "smollm2", "whitespace"]
    split_regex: str
    ties: Literal["smallest", "first-seen"]
    min_count: int
    special_tokens: Sequence[str]
    unknown_token: str
    eos_token: str
    chat_template: StrPath
    sample: float


class TrainSettings(ReadSettings, VocabularySettings, total=False):
    """The flags of `tokenloom tokenizer train`."""

    seed: int
    memory_limit: Size


def train_tokenizer(
    inputs: Data, out: StrPath, *, overwrite: bool = False, **settings: Unpack[TrainSettings]
) -> Tokenizer:
    """Trains a tokenizer on `inputs`, by default a byte-level BPE, writes it to `out`, and loads it.

    `out` is a tokenizer.json, or a folder that exists or is written as "name/". transformers' `AutoTokenizer` loads
    such a folder. Files that no training has written are replaced only with `overwrite`.
    """
    _settings.check_keywords(settings, TrainSettings, "train_tokenizer()")
    reading = {key: value for key, value in settings.items() if value is not None}
    training = {key: reading.pop(key) for key in VocabularySettings.__annotations__ if key in reading}
    training["overwrite"] = bool(overwrite)
    job, slash = _settings.resolve(inputs, reading), "/" if os.fspath(out).endswith("/") else ""
    out = _settings.absolute(out) + slash
    report = json.loads(
        _native.train_tokenizer(json.dumps(job), _settings.to_json(training), out, _objects.for_native(job))
    )
    _notes.of_reading(report["read"])
    if report["size_reason"]:
        _notes.warn(f"the vocabulary has {report['actual_size']:,} tokens, because {report['size_reason']}")
    if report["left_out_bytes"]:
        _notes.warn(f"{report['left_out_bytes']:,} bytes in very long words were not trained on")
    return Tokenizer(out)
