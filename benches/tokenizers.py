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

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHATGLM3 = "tokenizers/chatglm3-6b"


def _ours(
    bench: Workbench, corpus: Path, tokenizer: object, special: str = "parse", *, watch_memory: bool = False
) -> Callable[[], Sample]:
    out = bench.scratch / "out"
    command = [bench.tokenloom, "prepare", corpus, "--tokenizer", tokenizer, "--no-eos", "--special", special]

    def whole_process() -> Sample:
        sample = run([*command, "--out", out], watch_memory=watch_memory)
        sample["output"] = zlib.crc32(b"".join(shard.read_bytes() for shard in sorted(out.glob("*.bin"))))
        shutil.rmtree(out)
        return sample

    return whole_process


def _race(bench: Workbench, ours: Callable[[], Sample], peer: str, source: object, corpus: Path) -> list[Series]:
    command = [sys.executable, "-P", "-m", "benches.tokenizers", peer, source, corpus, bench.scratch / "out.bin"]
    return race({"tokenloom": ours, peer: partial(self_timed, command)}, bench.rounds)


def prepare(bench: Workbench) -> Iterator[Figure]:
    for corpus in bench.corpora:
        ours, peer = _race(bench, _ours(bench, corpus, "gpt2"), "gigatoken", "hf:openai-community/gpt2", corpus)
        require_agreement(ours, peer)
        yield speedup(f"prepare {corpus.name}, GPT-2", 2, ours, peer, note=f"{number(corpus.stat().st_size / 1e6)} MB")
        # Polling takes a core from the workers now and then, so memory has a run of its own.
        ours_mb = _ours(bench, corpus, "gpt2", watch_memory=True)()["private_mb"]
        peer_mb = peer["loaded_mb"] + peer["memory_mb"]
        detail = f"tokenloom {number(ours_mb)} MB private, gigatoken {number(peer_mb)} MB at its peak"
        yield Figure("the same, share of its memory", 100 * ours_mb / peer_mb, "%", "≤", 100 / 3, detail, [])


def tokenizers(bench: Workbench) -> Iterator[Figure]:
    ranks = crate_folder("tiktoken-rs") / "assets"
    for name in ("cl100k", "o200k"):
        for corpus in bench.corpora:
            results = _race(bench, _ours(bench, corpus, name), "gigatoken", ranks / f"{name}_base.tiktoken", corpus)
            require_agreement(*results)
            yield speedup(f"prepare {corpus.name}, {name}", 1.5, *results)


def smollm2(bench: Workbench) -> Iterator[Figure]:
    """gigatoken refuses SmolLM2's rule for digits, and its lack of some bytes. So it gets the same vocabulary
    with GPT-2's split and those bytes, and is checked against our ids for that file. We are timed on the real one.
    """
    from huggingface_hub import hf_hub_download
    from tokenizers.pre_tokenizers import ByteLevel

    real = Path(hf_hub_download(SMOLLM2, "tokenizer.json"))
    file = json.loads(real.read_bytes())
    file["pre_tokenizer"], vocab = file["pre_tokenizer"]["pretokenizers"][-1], file["model"]["vocab"]
    for byte in sorted(ByteLevel.alphabet()):
        vocab.setdefault(byte, len(vocab))
    (stand_in := bench.scratch / "smollm2.json").write_text(json.dumps(file))
    for corpus in bench.corpora:
        ours, peer = _race(bench, _ours(bench, corpus, real), "gigatoken", stand_in, corpus)
        require_agreement(Series("tokenloom", [_ours(bench, corpus, stand_in)()]), peer)
        yield speedup(f"prepare {corpus.name}, SmolLM2", 1, ours, peer)


def chatglm3(bench: Workbench) -> Iterator[Figure]:
    folder = Path(os.environ.get("TOKENLOOM_TEST_DATA", "")) / CHATGLM3
    if not folder.is_dir():
        raise BenchError(f"ChatGLM3's files may not be shipped; put them in $TOKENLOOM_TEST_DATA/{CHATGLM3}")
    for corpus in bench.corpora:
        results = _race(
            bench, _ours(bench, corpus, folder, "text"), "sentencepiece", folder / "tokenizer.model", corpus
        )
        require_agreement(*results)
        yield speedup(f"prepare {corpus.name}, ChatGLM3", 5, *results)


JOBS: dict[str, Callable[[Workbench], Iterator[Figure]]] = {
    "prepare": prepare,
    "tokenizers": tokenizers,
    "smollm2": smollm2,
    "chatglm3": chatglm3,
}


def _gigatoken(source: str, corpus: str) -> Callable[[], NDArray[Any]]:
    import awkward
    import gigatoken
    from huggingface_hub import hf_hub_download

    if source.startswith("hf:"):
        tokenizer = gigatoken.Tokenizer(hf_hub_download(source.removeprefix("hf:"), "tokenizer.json"))
    elif source.endswith(".json"):
        tokenizer = gigatoken.Tokenizer(source)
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
        documents = model.encode(texts, num_threads=len(os.sched_getaffinity(0)))
        return np.fromiter(chain.from_iterable(documents), np.uint16)

    return work


def _peer(name: str, source: str, corpus: str, out: str) -> Sample:
    work = {"gigatoken": _gigatoken, "sentencepiece": _sentencepiece}[name](source, corpus)
    _, report = timed(lambda: work().tofile(out))
    crc = zlib.crc32(Path(out).read_bytes())
    Path(out).unlink()
    return report | {"output": crc}


if __name__ == "__main__":
    print(json.dumps(_peer(*sys.argv[1:])))
