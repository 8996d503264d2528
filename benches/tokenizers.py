"""`prepare` with each tokenizer: our whole process, against the peer once it has loaded.

Run as a program, this is the peers' side. It turns JSONL into a file of ids as wide as ours.
"""

import json
import os
import shutil
import sys
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benches.measure import BenchError, Sample, Series, race, require_agreement, run, self_timed
from benches.peers import timed
from benches.report import Figure, number, speedup
from benches.workbench import Workbench
from tools.toolchain import crate_folder

SMOLLM2 = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
CHATGLM3 = "tokenizers/chatglm3-6b"


def _race(bench: Workbench, corpus: Path, tokenizer: str, peer: str, source: object, *flags: str) -> list[Series]:
    out = bench.scratch / "out"

    def ours() -> Sample:
        command = [bench.tokenloom, "prepare", corpus, "--tokenizer", tokenizer, "--no-eos", *flags, "--out", out]
        sample = run(command, watch_memory=True)
        sample["output"] = zlib.crc32(b"".join(shard.read_bytes() for shard in sorted(out.glob("*.bin"))))
        shutil.rmtree(out)
        return sample

    # The first use fetches a hub model's files.
    run([bench.tokenloom, "encode", "--tokenizer", tokenizer, "--text", "hi"])
    theirs = partial(self_timed, [sys.executable, "-P", "-m", "benches.tokenizers", peer, source, corpus, out])
    results = race({"tokenloom": ours, peer: theirs}, bench.rounds)
    require_agreement(*results)
    return results


def prepare(bench: Workbench) -> Iterator[Figure]:
    for corpus in bench.corpora:
        ours, peer = _race(bench, corpus, "gpt2", "gigatoken", "hf:openai-community/gpt2", "--special=parse")
        yield speedup(f"prepare {corpus.name}, GPT-2", 2, ours, peer, note=f"{number(corpus.stat().st_size / 1e6)} MB")
        ours_mb, peer_mb = ours.largest("private_mb"), peer["loaded_mb"] + peer["memory_mb"]
        detail = f"tokenloom {number(ours_mb)} MB private, gigatoken {number(peer_mb)} MB at its peak"
        yield Figure("the same, share of its memory", 100 * ours_mb / peer_mb, "%", "≤", 100 / 3, detail, [])


def tokenizers(bench: Workbench) -> Iterator[Figure]:
    ranks = crate_folder("tiktoken-rs") / "assets"
    for name, tokenizer, source, target in [
        ("cl100k", "cl100k", ranks / "cl100k_base.tiktoken", 1.5),
        ("o200k", "o200k", ranks / "o200k_base.tiktoken", 1.5),
        ("SmolLM2", SMOLLM2, SMOLLM2, 1),
    ]:
        for corpus in bench.corpora:
            results = _race(bench, corpus, tokenizer, "gigatoken", source, "--special=parse")
            yield speedup(f"prepare {corpus.name}, {name}", target, *results)


def chatglm3(bench: Workbench) -> Iterator[Figure]:
    folder = Path(os.environ.get("TOKENLOOM_TEST_DATA", "")) / CHATGLM3
    if not folder.is_dir():
        raise BenchError(f"ChatGLM3's files may not be shipped; put them in $TOKENLOOM_TEST_DATA/{CHATGLM3}")
    for corpus in bench.corpora:
        results = _race(bench, corpus, str(folder), "sentencepiece", folder / "tokenizer.model")
        yield speedup(f"prepare {corpus.name}, ChatGLM3", 5, *results)


JOBS: dict[str, Callable[[Workbench], Iterator[Figure]]] = {
    "prepare": prepare,
    "tokenizers": tokenizers,
    "chatglm3": chatglm3,
}


def _gigatoken(source: str, corpus: str) -> Callable[[], NDArray[Any]]:
    import awkward
    import gigatoken
    from huggingface_hub import hf_hub_download
    from tokenizers.pre_tokenizers import ByteLevel

    if source.startswith("hf:"):
        file = json.loads(Path(hf_hub_download(source.removeprefix("hf:"), "tokenizer.json")).read_bytes())
        # gigatoken refuses a vocabulary that lacks some bytes, as SmolLM2's does. No merge uses those.
        vocab = file["model"]["vocab"]
        for byte in sorted(ByteLevel.alphabet()):
            vocab.setdefault(byte, len(vocab))
        tokenizer = gigatoken.Tokenizer.from_json(json.dumps(file))
    else:
        tokenizer = gigatoken.Tokenizer.from_tiktoken(source)
    records = gigatoken.JsonlFileSource([corpus], field="text")
    width = np.uint16 if tokenizer.vocab_size <= 1 << 16 else np.uint32
    return lambda: np.asarray(awkward.to_numpy(awkward.flatten(tokenizer.encode_files(records))), width)


def _sentencepiece(source: str, corpus: str) -> Callable[[], NDArray[Any]]:
    from sentencepiece import SentencePieceProcessor

    model = SentencePieceProcessor(model_file=source)

    def work() -> NDArray[Any]:
        with Path(corpus).open(encoding="utf-8") as lines:
            texts = [json.loads(line)["text"] for line in lines]
        return np.fromiter(
            chain.from_iterable(model.encode(texts, num_threads=len(os.sched_getaffinity(0)))), np.uint16
        )

    return work


def _peer(name: str, source: str, corpus: str, out: str) -> Sample:
    work = {"gigatoken": _gigatoken, "sentencepiece": _sentencepiece}[name](source, corpus)
    _, report = timed(lambda: work().tofile(out))
    crc = zlib.crc32(Path(out).read_bytes())
    Path(out).unlink()
    return report | {"output": crc}


if __name__ == "__main__":
    print(json.dumps(_peer(*sys.argv[1:])))
