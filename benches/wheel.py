"""The loader from Python, in the jobs and against the peers of `speed.py`."""

import os
from collections.abc import Callable, Iterator

from benches.measure import race, require_agreement
from benches.report import Figure, speedup
from benches.workbench import Workbench


def epoch(bench: Workbench) -> Iterator[Figure]:
    corpus = bench.corpora[0]
    contenders = {"tokenloom": bench.peer("wheel-epoch", corpus), "PyTorch with tiktoken": bench.peer("epoch", corpus)}
    results = race(contenders, bench.rounds)
    require_agreement(*results)
    yield speedup(f"from Python, epoch of {corpus.name}", 30, *results)


def serve(bench: Workbench) -> Iterator[Figure]:
    store, batches, cores = bench.store(bench.corpora[0]), bench.scaled(20_000), len(os.sched_getaffinity(0))
    contenders = {"tokenloom": bench.peer("wheel-serve", store, batches)}
    contenders |= {f"{workers} workers": bench.peer("serve", store, batches, workers) for workers in (0, cores)}
    results = race(contenders, bench.rounds)
    require_agreement(*results)
    yield speedup(
        "from Python, serve, against DataLoader's best", 6, *results, note=f"{batches:,} batches of 32 x 1024"
    )


JOBS: dict[str, Callable[[Workbench], Iterator[Figure]]] = {"python-epoch": epoch, "python-serve": serve}
