"""Holds trained files to Python's `tokenizers`. Reads a list of cases as JSON, and prints what differs."""

import json
import sys
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, models, pre_tokenizers, trainers

Case = dict[str, Any]


def retrained(case: Case, ours: Tokenizer, documents: list[str]) -> Tokenizer:
    settings = case["report"]["settings"]
    on_bytes = settings["alphabet"] == "bytes"
    tokenizer = Tokenizer(models.BPE())
    if settings["pattern"] == "whitespace":
        tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    elif settings["pattern"] == "gpt2" and on_bytes:
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    else:
        tokenizer.pre_tokenizer = ours.pre_tokenizer
    trainer = trainers.BpeTrainer(
        vocab_size=case["report"]["requested_size"],
        min_frequency=settings["min_count"],
        special_tokens=settings["special_tokens"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet() if on_bytes else [],
        show_progress=False,
    )
    tokenizer.train_from_iterator(documents, trainer)
    return tokenizer


def faults(case: Case) -> list[str]:
    ours = Tokenizer.from_file(case["file"])
    encoded = ours.encode(case["text"])
    checks = {
        "size": ours.get_vocab_size() == case["report"]["actual_size"],
        "ids": encoded.ids == case["ids"],
        "decoded text": ours.decode(encoded.ids, skip_special_tokens=False) == case["decoded"],
    }
    if case["report"]["settings"]["algorithm"] == "bpe":
        with Path(case["corpus"]).open(encoding="utf-8") as lines:
            theirs = retrained(case, ours, [json.loads(line)["text"] for line in lines])
        our_model, their_model = (json.loads(tokenizer.to_str())["model"] for tokenizer in (ours, theirs))
        checks |= {key: our_model[key] == their_model[key] for key in ("merges", "vocab")}
    return [f"{case['name']}: {what}" for what, holds in checks.items() if not holds]


print(json.dumps([fault for case in json.load(sys.stdin) for fault in faults(case)]))
