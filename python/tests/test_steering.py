"""Changes, phases, traces, validation and transforms in Python, each held to the command where that has them."""

import json
import os
import pickle
import sys
from itertools import islice

import numpy as np
import pytest
import torch
from support import EXAMPLES, pairs, python, run, rust, rust_batches, write_corpus, write_records
from torch.utils.data import DataLoader

from tokenloom import Loader, Store, prepare

ROWS = {"layout": "packed", "max_length": 16, "batch_size": 3}


@pytest.fixture
def stores(tmp_path):
    for seed, name in enumerate("ab"):
        prepare(write_corpus(tmp_path / f"{name}.jsonl", documents=40, seed=seed), tmp_path / name)
    return [str(tmp_path / name) for name in "ab"]


def test_a_changed_run_with_phases_and_skips_is_the_commands(stores, tmp_path):
    first = Loader(stores[0], **ROWS)
    list(first)
    state = next(iter(first)).state
    (tmp_path / "state.json").write_text(json.dumps(state))
    with pytest.raises(ValueError, match="allow_change=True"):
        Loader(stores, weights=[1, 2], **ROWS).load_state_dict(state)

    step = state["steps"]
    steering = {"phases": [{"from_tokens": 0.0, "length": 4}], "skip_steps": [range(step + 1, step + 3), step + 5]}
    loader = Loader(stores, weights=[1, 2], allow_change=True, **steering, **ROWS)
    with pytest.warns(UserWarning) as told:
        loader.load_state_dict(state)
    assert f"{stores[1]} is added with 66.7% of the rows" in [str(warning.message) for warning in told]
    batches = list(islice(loader, 4))
    flags = {"weights": "1,2", "phase": "from_tokens=0,length=4", "skip_steps": f"{step + 1}-{step + 2},{step + 5}"}
    expected = rust_batches(*stores, resume=tmp_path / "state.json", allow_change=True, steps=9, **flags, **ROWS)
    assert pairs(batches) == pairs(expected[:4]) and [batch.step - step for batch in batches] == [0, 3, 4, 6]

    # It stands inside a row now, and goes on from there in a copy, in a DataLoader's workers, and from its state.
    assert loader.state_dict()["offset"] > 0
    again = Loader(stores, weights=[1, 2], **steering, **ROWS)
    again.load_state_dict(loader.state_dict())
    for rest in (pickle.loads(pickle.dumps(loader)), DataLoader(again, batch_size=None, num_workers=2), loader):
        assert pairs(islice(rest, 4)) == pairs(expected[4:8])
    plan = json.loads(rust("batches", *stores, "--plan", "--json", steps=9, **flags, **ROWS))
    assert Loader(stores, weights=[1, 2], **steering, **ROWS).plan(steps=9) == plan["phases"]


def test_persistent_workers_refuse_a_change_that_they_cannot_see(stores):
    state = next(iter(Loader(stores, weights=[1, 1], **ROWS))).state
    loader = Loader(stores, weights=[1, 9], allow_change=True, **ROWS)
    wrapped = DataLoader(loader, batch_size=None, num_workers=1, persistent_workers=True)
    next(iter(wrapped))
    with pytest.warns(UserWarning):
        loader.load_state_dict(state)
    with pytest.raises(ValueError, match="persistent workers"):
        next(iter(wrapped))


def test_a_batchs_pieces_are_traced_and_feed_an_exclusion(stores, tmp_path):
    loader = Loader(stores, weights=[1, 1], **ROWS)
    batch = list(islice(loader, 4))[2]
    traced = list(loader.trace(step=2))
    assert traced == list(map(json.loads, rust("trace", *stores, "--json", weights="1,1", step=2, **ROWS).splitlines()))
    for own in (batch, pickle.loads(pickle.dumps(batch))):
        assert [(p.row, p.source, p.document, p.start) for p in own.pieces] == [
            (p["row"], p["source"], p["document"], p["start"]) for p in traced
        ]
    bad = max(traced, key=lambda piece: piece["tokens"])
    assert Store(bad["source"]).origin(bad["document"]) == {
        "file": bad["file"],
        "line": bad["document"] + 1,
        "fields": {},
    }
    assert bad in loader.trace(find=bad["text"]) and bad in loader.trace(document=bad["document"], source=bad["source"])

    exclude = write_records(tmp_path / "bad.jsonl", [bad])
    for inputs in (stores, list(map(Store, stores))):
        less = list(islice(Loader(inputs, weights=[1, 1], exclude=exclude, **ROWS), 4))[2]
        assert less.excluded == bad["tokens"] == int((less.segment_ids == 0).sum() - (batch.segment_ids == 0).sum())


def test_each_source_is_validated_once_over_the_ranks(stores):
    totals = dict.fromkeys(stores, 0)
    for rank in range(3):
        loader = Loader(stores, weights=[9, 1], split="train", validation_share=0.3, rank=rank, world_size=3, **ROWS)
        for source, validation in loader.validation_loaders().items():
            copy, batches = pickle.loads(pickle.dumps(validation)), list(validation)
            assert pairs(copy) == pairs(batches)
            totals[source] += sum(batch.loss_bytes for batch in batches)
    for source, total in totals.items():
        held_out = Store(source).split("validation", 0.3)
        assert total == sum(len(held_out.tokenizer.decode_bytes(ids[1:-1])) for ids in held_out) > 0


def stamp(row, rng):
    row.inputs[0] = rng.integers(50_000)


def test_a_transform_is_keyed_by_seed_epoch_and_row_and_its_exception_comes_through(corpus):
    def rows(**settings):
        return torch.cat([batch.inputs for batch in Loader(corpus, transform=stamp, **ROWS | settings)])

    expected = rows(workers=0)
    assert expected.equal(rows(workers=3, batch_size=5)) and len(expected[:, 0].unique()) > 0.9 * len(expected)
    wrapped = DataLoader(Loader(corpus, transform=stamp, **ROWS), batch_size=None, num_workers=2)
    assert expected.equal(torch.cat([batch.inputs for batch in wrapped]))

    def slip(row, rng):
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        list(Loader(corpus, transform=slip, **ROWS))
    with pytest.raises(TypeError, match="float64"):
        list(Loader(corpus, transform=lambda row, _: setattr(row, "inputs", np.sqrt(row.inputs)), **ROWS))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
def test_workers_in_python_are_no_obstacle_to_dropping_forking_or_ending(corpus):
    source = """
import os, sys, time, tokenloom
wait = lambda *_: time.sleep(1e-4)
loader = tokenloom.Loader(sys.argv[1], weights=[1], max_length=8, tensors="numpy", transform=wait)
for _ in range(3):
    next(iter(loader))
batches = iter(loader)
next(batches)
if os.fork() == 0:
    next(batches)
    os._exit(0)
assert os.wait()[1] == 0
next(batches)
"""
    python(source, corpus, timeout=60)


def test_the_masked_language_model_learns(corpus):
    lines = run(sys.executable, EXAMPLES / "masked_lm.py", corpus, "--steps=25").splitlines()
    counts, losses = zip(*((int(line.split()[2]), float(line.split()[-1])) for line in lines), strict=True)
    assert 0.1 < np.median(counts) / (8 * 64) < 0.2 and losses[-1] < losses[0] - 2
