"""The jobs that race tokenloom against other tools."""

import os
from collections.abc import Iterator

from benches import stores
from benches.measure import race, require_agreement
from benches.report import Figure, duration, number, speedup
from benches.workbench import Workbench


def epoch(bench: Workbench) -> Iterator[Figure]:
    corpus = bench.corpora[0]
    contenders = {"tokenloom": bench.ours("epoch", corpus), "PyTorch with tiktoken": bench.peer("epoch", corpus)}
    ours, peer = race(contenders, bench.rounds)
    require_agreement(ours, peer)
    loading = f"loading, left out: {duration(ours['load_seconds'])} and {duration(peer['load_seconds'])}"
    yield speedup(f"epoch of {corpus.name}", 80, ours, peer, note=loading)
    detail = (
        f"tokenloom {number(ours['memory_mb'])} MB, {peer.name} {number(peer['memory_mb'])} MB; "
        f"loading, left out: {number(ours['loaded_mb'])} MB and {number(peer['loaded_mb'])} MB"
    )
    share = 100 * ours["memory_mb"] / peer["memory_mb"]
    yield Figure("epoch, share of the peer's peak memory", share, "%", "≤", 20, detail, [ours, peer])


def serve(bench: Workbench) -> Iterator[Figure]:
    store, batches, cores = bench.store(bench.corpora[0]), bench.scaled(20_000), len(os.sched_getaffinity(0))
    contenders = {
        "tokenloom": bench.ours("serve", store, batches, "blocks"),
        "cut": bench.ours("serve", store, batches, "cut"),
        "best-fit": bench.ours("serve", store, batches, "best-fit"),
        "numpy": bench.peer("serve", store, batches, "numpy"),
    } | {f"{workers} workers": bench.peer("serve", store, batches, workers) for workers in (0, cores)}
    ours, cut, best_fit, gather, *loaders = race(contenders, bench.rounds)
    require_agreement(ours, gather, *loaders)
    yield speedup("serve, against DataLoader's best", 12, ours, *loaders, note=f"{batches:,} batches of 32 x 1024")
    yield speedup("serve, against a numpy gather", 2, ours, gather)
    for packed in (cut, best_fit):
        require_agreement(packed)
        detail = f"packed {duration(packed['seconds'])}, blocks {duration(ours['seconds'])}"
        rate = ours["seconds"] / packed["seconds"]
        yield Figure(f"serve packed ({packed.name}), against blocks", rate, "x", "≥", 0.5, detail, [packed, ours])


def embedding(bench: Workbench) -> Iterator[Figure]:
    store, calls = bench.store(bench.corpora[0]), bench.scaled(100)
    contenders = {"tokenloom": bench.ours("embedding", store, calls), "PyTorch": bench.peer("embedding", store, calls)}
    results = race(contenders, bench.rounds)
    require_agreement(*results)
    yield speedup("embedding at [8, 1024, 768]", 1.3, *results, note=f"{calls} calls")


def pack(bench: Workbench) -> Iterator[Figure]:
    """Best-fit at 2048. The two sides agree when every id is placed equally often."""
    for corpus in bench.corpora:
        store = bench.store(corpus)
        ours, peer = race({"tokenloom": bench.ours("pack", store), "TRL": bench.peer("trl", store)}, bench.rounds)
        name = f"best-fit on {corpus.name}"
        tokens = f"of {stores.token_count(store):,}"
        yield Figure(f"{name}, tokens lost", ours.largest("lost"), "", "=", 0, tokens, [ours])
        require_agreement(ours, peer)
        detail = f"TRL {number(100 * peer['padding'])}%"
        yield Figure(f"{name}, padding", 100 * ours["padding"], "%", "<", 0.1, detail, [ours, peer])
        yield speedup(f"{name}, planning", 10, ours, peer, note="ours up to the first batch")
