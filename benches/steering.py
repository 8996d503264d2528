"""Changing, tracing and transforming a run. Run as a module, it is the two sides of fill-in-the-middle."""

import json
import shutil
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

import numpy as np

from benches import stores
from benches.measure import BenchError, race, run, self_timed
from benches.peers import timed
from benches.report import Figure, duration, number, speedup
from benches.workbench import Workbench

SENTINELS = ["<fim_prefix>", "<fim_suffix>", "<fim_middle>"]
PREFIX, SUFFIX, MIDDLE, EOS = 50_257, 50_258, 50_259, 50_256
ROWS, LENGTH, BATCHES = 8, 2048, 2000


def steer(bench: Workbench) -> Iterator[Figure]:
    """A billion rows, and a billion tokens, from the start of the process."""
    store, small = bench.store_of_tokens(bench.scaled(10**9) + 256), bench.store(bench.corpora[0])
    tokens, state = stores.token_count(store), bench.scratch / "state.json"
    job = [store, small, "--stride=1", "--order=feistel", "--world-size=8", "--batch-size=8"]
    far = tokens // 2 // 64
    run(
        [bench.tokenloom, "batches", *job, "--weights=9,1", f"--skip-steps=0-{far}", "--steps=1", "--save-state", state]
    )
    changed = [*job, "--weights=1,1", "--resume", state, "--allow-change"]
    commands = {
        "the first batch after a changed resume": [bench.tokenloom, "batches", *changed, "--steps=1"],
        "trace --step": [bench.tokenloom, "trace", *changed, f"--step={far // 2}", "--json"],
    }
    for series in race(
        {name: partial(run, words, watch_memory=True) for name, words in commands.items()}, bench.rounds
    ):
        name = f"{series.name}, at {tokens:,} rows"
        yield Figure(name, series["seconds"], " s", "<", 1, "", [series])
        yield Figure(f"{name}, private memory", series.largest("private_mb"), " MB", "<", 200, "", [])

    with bench.corpora[0].open(encoding="utf-8") as lines:
        text = max((json.loads(line)["text"] for line in islice(lines, 100)), key=len)
    sought = text[len(text) // 2 :][:40]
    find = [bench.tokenloom, "trace", store, "--layout=packed", "--max-length=2048", f"--find={sought}", "--json"]
    pieces = len(run(find)["stdout"].splitlines())
    if not pieces:
        raise BenchError("trace --find did not find a text that is there")
    (ours,) = race({"trace --find": partial(run, find)}, bench.rounds)
    detail = f"{pieces} pieces among {tokens:,} tokens, in {duration(ours['seconds'])}"
    yield Figure("trace --find", tokens / ours["seconds"] / 1e9, " billion tokens/s", "≥", 1, detail, [ours])
    size = sum(file.stat().st_size for file in store.glob("*.origins")) / stores.document_count(store)
    yield Figure("origins, for each document", size, " bytes", "<", 16, "", [])
    shutil.rmtree(store)


def fim(bench: Workbench) -> Iterator[Figure]:
    """Shuffled blocks as tensors, with half of the documents' pieces rearranged."""
    store = bench.scratch / "fim.store"
    run(
        [bench.tokenloom, "prepare", bench.corpora[0], "--out", store, *(f"--special-token={own}" for own in SENTINELS)]
    )
    side = [sys.executable, "-P", "-m", "benches.steering", store, bench.scaled(BATCHES)]
    contenders = {"tokenloom": "ours", "DataLoader with no workers": "0", "DataLoader with 2 workers": "2"}
    results = race({name: partial(self_timed, [*side, which]) for name, which in contenders.items()}, bench.rounds)
    counts = [series["rearranged"] for series in results]
    if max(counts) > 1.1 * min(counts) + 50:
        raise BenchError(f"the sides rearranged unlike numbers of pieces: {counts}")
    yield speedup("fill-in-the-middle at 0.5", 10, *results, note=f"{number(counts[0])} pieces rearranged")
    shutil.rmtree(store)


def _peer(store: Path, workers: int) -> Any:
    """Megatron's recipe, with tiktoken: decode a piece, cut it twice, encode the parts, and trim or pad the row."""
    import tiktoken
    import torch

    ids, gpt2 = stores.read_ids(store), tiktoken.get_encoding("r50k_base")

    def rearranged(piece: list[int], rng: np.random.Generator) -> list[int]:
        if not piece or rng.random() >= 0.5:
            return piece
        text = gpt2.decode(piece)
        first, second = np.sort(rng.integers(len(text) + 1, size=2))
        prefix, middle, suffix = map(gpt2.encode_ordinary, (text[:first], text[first:second], text[second:]))
        suffix = suffix[: max(0, len(piece) - 3 - len(prefix) - len(middle))]
        if rng.random() < 0.5:
            return [PREFIX, SUFFIX, *suffix, MIDDLE, *prefix, *middle]
        return [PREFIX, *prefix, SUFFIX, *suffix, MIDDLE, *middle]

    class Rows(torch.utils.data.Dataset[tuple[torch.Tensor, torch.Tensor]]):
        def __len__(self) -> int:
            return (len(ids) - 1) // LENGTH

        def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
            row, rng, tokens, start = ids[index * LENGTH :][: LENGTH + 1], np.random.default_rng(index), [], 0
            for end in [*np.flatnonzero(row == EOS), len(row)]:
                tokens += [*rearranged(row[start:end].tolist(), rng), EOS]
                start = end + 1
            whole = torch.from_numpy(np.array((tokens + [EOS] * 64)[: LENGTH + 1]))
            return whole[:-1], whole[1:]

    return torch.utils.data.DataLoader(Rows(), ROWS, shuffle=True, num_workers=workers, persistent_workers=workers > 0)


def _side(store: Path, batches: int, which: str) -> dict[str, Any]:
    import tokenloom

    ours = partial(tokenloom.Loader, store, layout="blocks", max_length=LENGTH, batch_size=ROWS, fim_rate=0.5)
    loader = ours() if which == "ours" else _peer(store, int(which))
    served = islice(chain.from_iterable(repeat(loader)), batches)
    count, report = timed(lambda: sum(np.count_nonzero(inputs.numpy() == MIDDLE) for inputs, _ in served))
    return report | {"rearranged": int(count)}


JOBS: dict[str, Callable[[Workbench], Iterator[Figure]]] = {"steer": steer, "fim": fim}

if __name__ == "__main__":
    print(json.dumps(_side(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3])))
