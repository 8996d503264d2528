"""Training a vocabulary. Run as a module, this file is the peers' side."""

import json
import sys
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benches.measure import Sample, race, require_agreement, run, self_timed
from benches.peers import timed
from benches.report import Figure, duration, number, speedup
from benches.workbench import Workbench

VOCAB_SIZE = 32_768


def documents(corpus: Path) -> Iterator[str]:
    with corpus.open(encoding="utf-8") as lines:
        yield from (json.loads(line)["text"] for line in lines if line.strip())


def checksum(tokenizer_json: str) -> int:
    return zlib.crc32(json.dumps(json.loads(tokenizer_json)["model"]["merges"]).encode())


def gigabpe(plain: Path, size: int) -> Sample:
    """It takes text line by line, so its merges of white space differ from those learned on documents."""
    from gigabpe import train_bpe

    (vocab, _), report = timed(lambda: train_bpe([str(plain)], size, pretokenizer="bytelevel"))
    return report | {"size": len(vocab)}


def tokenizers(corpus: Path, size: int) -> Sample:
    from tokenizers import Tokenizer, models, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=size, initial_alphabet=alphabet, show_progress=False)
    _, report = timed(lambda: tokenizer.train_from_iterator(documents(corpus), trainer))
    return report | {"output": checksum(tokenizer.to_str())}


def vocabulary(bench: Workbench) -> Iterator[Figure]:
    """Our whole process, from JSONL to a tokenizer.json, against gigabpe once it has loaded and has plain text."""
    size, out, plain = bench.scaled(VOCAB_SIZE), bench.scratch / "tokenizer.json", bench.scratch / "plain.txt"

    def whole_process(corpus: Path) -> Sample:
        command = [bench.tokenloom, "tokenizer", "train", corpus, "--vocab-size", size, "--out", out]
        return run(command, watch_memory=True) | {"output": checksum(out.read_text(encoding="utf-8"))}

    def peer(name: str, source: Path) -> Callable[[], Sample]:
        return partial(self_timed, [sys.executable, "-P", "-m", "benches.vocabulary", name, source, size])

    for corpus in bench.corpora:
        with plain.open("w", encoding="utf-8", newline="") as file:
            file.writelines(f"{text}\n" for text in documents(corpus))
        ours, giga = race(
            {"tokenloom": partial(whole_process, corpus), "gigabpe": peer("gigabpe", plain)}, bench.rounds
        )
        plain.unlink()
        require_agreement(ours)
        note = f"{size:,} tokens, and gigabpe reached {giga['size']:,.0f}"
        if corpus == bench.corpora[0]:
            (reference,) = race({"tokenizers": peer("tokenizers", corpus)}, 1)
            require_agreement(ours, reference)
            note += f"; tokenizers, run once, learned the same merges in {duration(reference['seconds'])}"
        yield speedup(f"train BPE on {corpus.name}", 1.5, ours, giga, note=note)
        detail = f"tokenloom {number(ours['private_mb'])} MB, gigabpe {number(giga['memory_mb'])} MB after loading"
        share = 100 * ours["private_mb"] / giga["memory_mb"]
        name = f"train BPE on {corpus.name}, share of the peer's peak memory"
        yield Figure(name, share, "%", "≤", 100, detail, [ours, giga])


JOBS: dict[str, Callable[[Workbench], Iterator[Figure]]] = {"vocabulary": vocabulary}

if __name__ == "__main__":
    peers = {"gigabpe": gigabpe, "tokenizers": tokenizers}
    print(json.dumps(peers[sys.argv[1]](Path(sys.argv[2]), int(sys.argv[3]))))
