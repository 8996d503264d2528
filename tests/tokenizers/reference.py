"""Encodes documents with a tokenizer's own Python library, and writes their ids as JSON lines.

Each line of stdin is a job: [library, source, corpus, output file].
"""

import json
import sys
from pathlib import Path

from huggingface_hub import hf_hub_download


def local(source):
    repository, _, name = source.removeprefix("hf:").partition("#")
    return hf_hub_download(repository, name or "tokenizer.json") if source.startswith("hf:") else source


def with_tiktoken(source, texts):
    """The pattern and special tokens are tiktoken's own. The ranks come from a file, which has to have its hash."""
    import hashlib

    import tiktoken.load
    from tiktoken_ext import openai_public

    def read(_url, expected_hash):
        assert hashlib.sha256(Path(source).read_bytes()).hexdigest() == expected_hash
        return Path(source).read_bytes()

    tiktoken.load.read_file_cached = read
    encoding = tiktoken.Encoding(**openai_public.ENCODING_CONSTRUCTORS[Path(source).stem]())
    return encoding.encode_batch(texts, allowed_special="all", num_threads=2)


def with_tokenizers(source, texts):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(local(source))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    for start in range(0, len(texts), 256):
        yield from (encoding.ids for encoding in tokenizer.encode_batch_fast(texts[start : start + 256]))


def with_sentencepiece(source, texts):
    from sentencepiece import SentencePieceProcessor

    return SentencePieceProcessor(model_file=local(source)).encode(texts)


for job in sys.stdin:
    library, source, corpus, output = json.loads(job)
    with Path(corpus).open(encoding="utf-8") as lines, Path(output).open("w") as out:
        texts = [json.loads(line)["text"] for line in lines]
        for ids in globals()[f"with_{library}"](source, texts):
            print(json.dumps(ids, separators=(",", ":")), file=out)
