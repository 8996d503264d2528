"""`prepare` with each tokenizer: our whole process, against the peer once it has loaded."""

import json
import os
import shutil
import sys
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benches.measure import BenchError, Sample, Series, race, require_agreement, run, self_timed
from benches.report import Figure, duration, number, speedup
from benches.tokenizer_files import FILES
from benches.workbench import Workbench
from tools import packages
from tools.toolchain import crate_folder

CHATGLM3 = "tokenizers/chatglm3-6b"
#: Of each corpus, `families` takes this much, so that loading the tokenizer weighs as it does in a short job.
FAMILY_BYTES = 25_000_000
#: gigatoken loads none of these.
TARGETS_OVER_TOKENIZERS = {"a made-up rule": 1.5, "SmolLM2": 1.5, "BERT": 3, "T5": 3, "XLM-R": 3}
TARGET_OVER_BOTH = 1.5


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


def _peer(bench: Workbench, peer: str, source: object, corpus: Path) -> Callable[[], Sample]:
    python = packages.python("tokenizers") if peer == "tokenizers" else sys.executable
    module = ["-P", "-m", "benches.tokenizer_peers"]
    return partial(self_timed, [python, *module, peer, source, corpus, bench.scratch / "out.bin"])


def _race(bench: Workbench, ours: Callable[[], Sample], peer: str, source: object, corpus: Path) -> list[Series]:
    results = race({"tokenloom": ours, peer: _peer(bench, peer, source, corpus)}, bench.rounds)
    require_agreement(*results)
    return results


def _memory(bench: Workbench, corpus: Path, tokenizer: object, peer: Series) -> Figure:
    """Polling takes a core from the workers now and then, so memory has a run of its own."""
    ours_mb = _ours(bench, corpus, tokenizer, watch_memory=True)()["private_mb"]
    peer_mb = peer["loaded_mb"] + peer["memory_mb"]
    detail = f"tokenloom {number(ours_mb)} MB private, {peer.name} {number(peer_mb)} MB at its peak"
    return Figure("the same, share of its memory", 100 * ours_mb / peer_mb, "%", "≤", 100 / 3, detail, [])


def prepare(bench: Workbench) -> Iterator[Figure]:
    from huggingface_hub import hf_hub_download

    file = hf_hub_download("openai-community/gpt2", "tokenizer.json")
    for corpus in bench.corpora:
        ours, peer = _race(bench, _ours(bench, corpus, "gpt2"), "gigatoken", file, corpus)
        yield speedup(f"prepare {corpus.name}, GPT-2", 3, ours, peer, note=f"{number(corpus.stat().st_size / 1e6)} MB")
        yield _memory(bench, corpus, "gpt2", peer)


def tokenizers(bench: Workbench) -> Iterator[Figure]:
    ranks = crate_folder("tiktoken-rs") / "assets"
    for name in ("cl100k", "o200k"):
        for corpus in bench.corpora:
            results = _race(bench, _ours(bench, corpus, name), "gigatoken", ranks / f"{name}_base.tiktoken", corpus)
            yield speedup(f"prepare {corpus.name}, {name}", 1.5, *results)


def _start_of(bench: Workbench, corpus: Path) -> Path:
    with corpus.open("rb") as lines, (start := bench.scratch / corpus.name).open("wb") as out:
        out.writelines(lines.readlines(bench.scaled(FAMILY_BYTES)))
    return start


def families(bench: Workbench) -> Iterator[Figure]:
    """A `tokenizer.json` of each family, against the better of gigatoken and tokenizers 1."""
    packages.install("tokenizers", venv="tokenizers")
    corpora = [_start_of(bench, corpus) for corpus in bench.corpora]
    for name, make in FILES.items():
        file = make(bench.scratch)
        peers = ["tokenizers"] if name in TARGETS_OVER_TOKENIZERS else ["gigatoken", "tokenizers"]
        for corpus in corpora:
            contenders = {peer: _peer(bench, peer, file, corpus) for peer in peers}
            ours, *others = race({"tokenloom": _ours(bench, corpus, file), **contenders}, bench.rounds)
            best = min(others, key=lambda peer: peer["seconds"])
            require_agreement(ours, *others)
            target = TARGETS_OVER_TOKENIZERS.get(name, TARGET_OVER_BOTH)
            yield speedup(f"prepare {corpus.name}, {name}", target, ours, *others)
            yield _memory(bench, corpus, file, best)


def one_character(bench: Workbench) -> Iterator[Figure]:
    """How the time past loading grows with a document of one character, for the slowest of four characters."""
    count = bench.scaled(10**6)

    def seconds(tokenizer: object, text: str) -> float:
        (corpus := bench.scratch / "one.jsonl").write_text(json.dumps({"text": f"{text}x"}) + "\n")
        return race({"tokenloom": _ours(bench, corpus, tokenizer)}, bench.rounds)[0]["seconds"]

    for name, file in {"GPT-2": "gpt2", **{name: make(bench.scratch) for name, make in FILES.items()}}.items():
        loading = seconds(file, "")
        slowest, character = max((seconds(file, character * count), character) for character in "a 1中")
        longer = seconds(file, character * 4 * count)
        detail = f"{character!r}: {duration(slowest)} for {count:,} and {duration(longer)} for four times as many"
        yield Figure(f"one character, {name}", (longer - loading) / (slowest - loading), "x", "≤", 6, detail, [])


def chatglm3(bench: Workbench) -> Iterator[Figure]:
    folder = Path(os.environ.get("TOKENLOOM_TEST_DATA", "")) / CHATGLM3
    if not folder.is_dir():
        raise BenchError(f"ChatGLM3's files may not be shipped; put them in $TOKENLOOM_TEST_DATA/{CHATGLM3}")
    for corpus in bench.corpora:
        results = _race(
            bench, _ours(bench, corpus, folder, "text"), "sentencepiece", folder / "tokenizer.model", corpus
        )
        yield speedup(f"prepare {corpus.name}, ChatGLM3", 5, *results)


JOBS: dict[str, Callable[[Workbench], Iterator[Figure]]] = {
    "prepare": prepare,
    "tokenizers": tokenizers,
    "families": families,
    "one-character": one_character,
    "chatglm3": chatglm3,
}
