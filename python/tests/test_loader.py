"""`Loader` beside the Rust program: the same batches, and states that cross both ways."""

import gc
import io
import json
from itertools import islice

import numpy as np
import pytest
import torch
from support import pairs, rust_batches, write_corpus, write_records

from tokenloom import Loader, Store, prepare

PACKED = {"layout": "packed", "max_length": 64, "batch_size": 8}


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"layout": "blocks", "max_length": 33, "batch_size": 3, "drop_last": True, "order": "feistel", "workers": 0},
        {"layout": "random", "max_length": 50, "seed": 4},
        {"layout": "padded", "max_length": 64, "max_tokens": 200},
        PACKED | {"packing": "best-fit", "repack": True, "rank": 2, "world_size": 3, "tail": "mask"},
        PACKED | {"stream": True},
    ],
)
def test_every_field_of_two_epochs_is_rusts(corpus, settings):
    loader, lines = Loader(corpus, **settings), rust_batches(corpus, epochs=2, **settings)
    batches = [*loader, *loader]
    assert len(batches) == len(lines) > 2
    assert settings.get("stream") or len(loader) == len(lines) / 2
    for batch, line in zip(batches, lines, strict=True):
        line.pop("filler", None)
        assert {key: np.asarray(getattr(batch, key)).tolist() for key in line} == line
    assert (batch.inputs.dtype, batch.epoch) == (torch.int64, 1)


def test_a_config_file_is_read_and_keywords_win(corpus, tmp_path):
    (config := tmp_path / "job.toml").write_text(f'inputs = "{corpus}"\nlayout = "packed"\nbatch_size = 2\nseed = 1')
    assert pairs(Loader(config=config, seed=2)) == pairs(rust_batches(config=config, seed=2))


def test_stores_paths_and_numpy_give_the_same_batches(corpus, tmp_path):
    expected, store = pairs(Loader(corpus, **PACKED)), prepare(corpus, tmp_path / "store")
    for inputs in (store, [store], Store(corpus), Store.from_documents(store), tmp_path.glob("st*")):
        assert pairs(Loader(inputs, tensors="numpy", pad_id=np.int64(50256), **PACKED)) == expected


def test_a_mixture_goes_on_where_it_stopped(corpus, tmp_path):
    inputs = [corpus, write_corpus(tmp_path / "other.jsonl", 30, seed=1)]
    expected = pairs(rust_batches(*inputs, weights="3,1", steps=40, **PACKED))
    sources = [{"name": "a", "inputs": inputs[0], "weight": 3}, {"name": "b", "inputs": [inputs[1]], "weight": 1}]
    for given in (
        {"inputs": inputs, "weights": [3, 1]},
        {"inputs": map(Store, inputs), "weights": [3, 1]},
        {"sources": sources},
    ):
        loader = Loader(**given, **PACKED)
        first = pairs(islice(loader, 25))
        loader.set_epoch(1)
        assert first + pairs(islice(loader, 15)) == expected
        assert [source["share"] for source in loader.report()["sources"]] == [0.75, 0.25]
    with pytest.raises(TypeError, match="never ends"):
        len(loader)


def test_set_epoch_chooses_the_order(corpus):
    loader = Loader(corpus, **PACKED)
    epochs = [pairs(loader) for _ in range(3)]
    assert epochs[0] != epochs[1] != epochs[2]
    for epoch in (2, 0, 0):
        loader.set_epoch(epoch)
        assert pairs(loader) == epochs[epoch]


@pytest.mark.parametrize(
    ("first_epoch", "sets_epoch"), [("loader", False), ("loader", True), ("batch", False), ("batch", True), (0, True)]
)
def test_a_state_resumes_at_every_step_however_the_loop_counts_epochs(corpus, first_epoch, sets_epoch):
    loader, whole, saved = Loader(corpus, **PACKED), [], []
    for batch in (batch for _ in range(2) for batch in loader):
        assert batch.state == loader.state_dict()
        whole += pairs([batch])
        torch.save((batch.epoch, loader.state_dict()), checkpoint := io.BytesIO())
        saved.append(checkpoint.getvalue())
    for step, checkpoint in enumerate(saved, 1):
        batch_epoch, state = torch.load(io.BytesIO(checkpoint), weights_only=True)
        loader.load_state_dict(state)
        assert loader.state_dict() == state
        rest = []
        for epoch in range({"loader": loader.epoch, "batch": batch_epoch, 0: 0}[first_epoch], 2):
            if sets_epoch:
                loader.set_epoch(epoch)
            rest += pairs(loader)
        assert rest == whole[step:]


def test_a_state_saved_in_rust_resumes_in_python_and_the_reverse(corpus, tmp_path):
    whole, state = pairs(rust_batches(corpus, **PACKED)), tmp_path / "state.json"
    rust_batches(corpus, steps=2, save_state=state, **PACKED)
    assert pairs(Loader(corpus, resume=state, **PACKED)) == whole[2:]
    loader = Loader(corpus, **PACKED)
    loader.load_state_dict(json.loads(state.read_text()))
    assert pairs(islice(loader, 2)) == whole[2:4]
    state.write_text(json.dumps(loader.state_dict()))
    assert pairs(rust_batches(corpus, resume=state, **PACKED)) == whole[4:] != []


def test_ranks_come_from_the_environment_unless_they_are_given(corpus, monkeypatch):
    alone, second = pairs(Loader(corpus)), pairs(Loader(corpus, rank=1, world_size=2))
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert pairs(Loader(corpus)) == second != alone
    assert pairs(Loader(corpus, world_size=1)) == alone


def test_tensors_lie_in_the_memory_that_the_workers_wrote(corpus):
    batch = next(iter(Loader(corpus, **PACKED)))
    parts = [batch.inputs, batch.targets, batch.position_ids, batch.segment_ids]
    # Copies would each have an allocation of their own, and not follow one another in one block.
    assert [part.data_ptr() - parts[0].data_ptr() for part in parts] == [n * parts[0].nbytes for n in range(4)]
    assert not next(iter(Loader(corpus, tensors="numpy"))).inputs.flags.owndata


def test_a_view_keeps_its_memory_while_the_rest_is_used_again(corpus):
    settings = {"max_length": 8, "stride": 1, "batch_size": 2}
    expected, loader = pairs(Loader(corpus, **settings)), Loader(corpus, **settings)
    kept, addresses = [], set()
    for step, (inputs, targets) in enumerate(loader):
        assert pairs([(inputs, targets)]) == expected[step : step + 1]
        addresses.add(inputs.zero_().data_ptr())
        kept += [targets[0]] if step % 100 == 0 else []
    del loader, inputs, targets
    gc.collect()
    assert [row.tolist() for row in kept] == [targets[0] for _, targets in expected[::100]]
    assert len(addresses) < len(expected)


def test_every_tensor_goes_to_the_device(corpus):
    for batch in (next(iter(Loader(corpus, device="meta", **PACKED))), next(iter(Loader(corpus, **PACKED))).to("meta")):
        assert all(part.is_meta for part in [*batch, batch.position_ids, batch.segment_ids, batch.cu_seqlens])


def test_memory_is_pinned_where_it_can_be(corpus):
    if torch.cuda.is_available():
        assert next(iter(Loader(corpus, pin_memory=True))).inputs.is_pinned()
        assert pairs(Loader(corpus, device="cuda", pin_memory=True)) == pairs(Loader(corpus))
    else:
        with pytest.warns(UserWarning, match="no accelerator"):
            assert pairs(Loader(corpus, pin_memory=True)) == pairs(Loader(corpus))


def test_what_is_left_out_is_told_and_counted(corpus, tmp_path):
    with pytest.warns(UserWarning, match="longer than a row") as told:
        loader = Loader(corpus, layout="padded", max_length=16, overlong="drop")
    assert told[0].filename == __file__
    kept = sum(len(ids) for ids in Store(corpus) if len(ids) <= 16)
    assert loader.report()["coverage"]["lost_tokens"] == Store(corpus).token_count - kept

    damaged = write_records(tmp_path / "damaged.jsonl", [{"text": "one two three"}, {"body": 1}])
    for stream in (False, True):
        with pytest.warns(UserWarning, match=r"skipped: 1, starting with .*damaged.jsonl.*2"):
            list(Loader(damaged, max_length=2, on_error="skip", stream=stream))
