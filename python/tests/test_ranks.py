"""Under Accelerate and Lightning, with two real processes, every row is served or the loader says why not."""

import pytest
from ranks import ROWS, launch, numbered_loader, numbers


def shares(epochs=(0, 1)):
    loaders = [numbered_loader(rank=rank, world_size=2) for rank in (0, 1)]
    by_rank = [[[numbers(batch) for batch in loader] for _ in range(2)] for loader in loaders]
    return [[rank[epoch] for epoch in epochs] for rank in by_rank]


def served(ranks, epoch):
    return sorted(row for epochs in ranks for batch in epochs[epoch] for row in batch)


def is_refusal(found):
    return isinstance(found, str) and "`world_size`" in found


def test_accelerate(tmp_path):
    found = launch("with_accelerate", tmp_path)
    for made in ("environment", "given", "early"):
        assert found.pop(f"itself {made}") == shares()
    assert served(found.pop("itself whole"), 0) == sorted([*range(ROWS)] * 2)

    alike = found.pop("drawn alike")
    assert served(alike, 0) != served([alike[0]] * 2, 0)
    assert len(found) == 33
    for case, ranks in found.items():
        if case.startswith(("tensors", "workers")) and case.endswith(("whole", "early")):
            assert served(ranks, 0) == served(ranks, 1) == list(range(ROWS)), case
            assert ranks[0][0] != ranks[0][1], case
        else:
            assert all(map(is_refusal, ranks)), (case, ranks)


@pytest.mark.parametrize("strategy", ["ddp", "ddp_fork"])
def test_lightning(tmp_path, strategy):
    found = launch("with_lightning", tmp_path, strategy)
    for case in ("itself", "wrapped"):
        assert found[f"{case} training"] == shares()
        assert [served(found[f"{case} validation"], epoch) for epoch in (0, 1)] == [list(range(ROWS))] * 2
    assert found["resumed training"] == shares(epochs=[1])

    for case in ("itself", "wrapped", "workers", "sized", *["spawned", "ranked"] * (strategy == "ddp")):
        assert found[f"fabric {case}"] == shares(), case
    assert served(found["fabric whole"], 0) == sorted([*range(ROWS)] * 2)
    assert all(map(is_refusal, found["fabric missized"]))
    # Before a fork, Fabric says that every process is the first.
    assert strategy == "ddp" or is_refusal(found["fabric ranked"][1])


def test_a_world_size_with_no_rank_is_no_share(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert sorted(row for batch in numbered_loader() for row in numbers(batch)) == list(range(ROWS))
