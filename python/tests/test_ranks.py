"""Under Accelerate and Lightning, with two real processes, every row is served or the loader says why not."""

import pytest
from ranks import ROWS, launch, numbered_loader, numbers
from ranks.with_lightning import Recorder, make_trainer


def shares():
    loaders = [numbered_loader(rank=rank, world_size=2) for rank in (0, 1)]
    return [[[numbers(batch) for batch in loader] for _ in range(2)] for loader in loaders]


def served(ranks, epoch):
    return sorted(row for epochs in ranks for batch in epochs[epoch] for row in batch)


def is_refusal(found):
    return isinstance(found, str) and "`world_size`" in found


def test_accelerate(tmp_path):
    found = launch("with_accelerate", tmp_path)
    for made in ("environment", "given", "early"):
        assert found.pop(f"itself {made}") == shares()
    assert found.pop("spawned") == shares()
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

    for case in ("itself", "wrapped", "workers", "sized", *["ranked"] * (strategy == "ddp")):
        assert found[f"fabric {case}"] == shares(), case
    assert served(found["fabric whole"], 0) == sorted([*range(ROWS)] * 2)
    assert all(map(is_refusal, found["fabric missized"]))
    # Before a fork, Fabric says that every process is the first.
    assert strategy == "ddp" or is_refusal(found["fabric ranked"][1])


@pytest.mark.filterwarnings("ignore:::lightning")
@pytest.mark.parametrize(
    ("settings", "limit", "every_n_train_steps"),
    [({}, {"max_epochs": 3}, None), ({}, {"max_epochs": 3}, 2), ({"weights": [1, 1]}, {"max_steps": 12}, 2)],
    ids=["at an epoch's end", "after a step", "a mixture"],
)
def test_lightning_resumes_with_the_next_batch(tmp_path, monkeypatch, settings, limit, every_n_train_steps):
    def trained(folder, checkpoint=None):
        model, trainer = Recorder(folder), make_trainer(folder, every_n_train_steps, **limit)
        trainer.fit(
            model, numbered_loader(batch_size=16, **settings), numbered_loader(batch_size=64), ckpt_path=checkpoint
        )
        return [(epoch, batch) for epoch, batches in model.trained.items() for batch in batches]

    monkeypatch.chdir(tmp_path)
    unbroken = trained("unbroken")
    assert len(unbroken) == 12
    for step in (2, 4, 6) if every_n_train_steps else (4, 8):
        assert trained(f"after-{step}", f"unbroken/step={step}.ckpt") == unbroken[step:]


def test_a_world_size_with_no_rank_is_no_share(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert sorted(row for batch in numbered_loader() for row in numbers(batch)) == list(range(ROWS))
