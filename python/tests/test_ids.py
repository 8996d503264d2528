"""Ids made elsewhere: records with `input_ids`, NumPy's arrays, and token files that are not what they seem."""

import gzip
import json
import lzma
import pickle
import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from safetensors.numpy import save_file
from support import files, pairs, run, rust, rust_batches, write_records

from tokenloom import SAMPLE_TEXT, Documents, Loader, Store, Tokenizer, prepare
from tools.shell import RELEASE

IDS = [[5, 70_000, 0, 9], [1], [3, 2, 300]]
ANSWERS = [{"input_ids": [1, 2, 3, 4], "labels": [-100, -100, 3, 4]}, {"input_ids": [5, 6, 7], "labels": [5, 6, -100]}]
ANSWER_TARGETS = [[-100, 3, 4, -100], [6, -100, -100, -100]]
TEXT_IDS = np.array(Tokenizer().encode(SAMPLE_TEXT)[:600])
WRITERS = {
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "jsonl.gz": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "json": lambda frame, path: frame.to_json(path, orient="records", indent=1),
    "csv": lambda frame, path: frame.to_csv(path),
    "tsv": lambda frame, path: frame.map(np.array).to_csv(path, sep="\t"),
    "parquet": pd.DataFrame.to_parquet,
    "feather": pd.DataFrame.to_feather,
}


def documents(store):
    return [ids.tolist() for ids in store]


def targets(inputs, max_length=4, **settings):
    loader = Loader(inputs, layout="padded", max_length=max_length, shuffle=False, tensors="numpy", **settings)
    return [row for batch in loader for row in batch.targets.tolist()]


@pytest.mark.parametrize("extension", WRITERS)
def test_ids_are_stored_as_they_are_from_any_format(extension, tmp_path):
    WRITERS[extension](pd.DataFrame({"input_ids": IDS}), path := tmp_path / f"a.{extension}")
    rust("prepare", path, field="input_ids", out=tmp_path / "named")
    for store in (Store(tmp_path / "named"), prepare(path, tmp_path / "found"), Store(path)):
        assert documents(store) == IDS
        assert (store.tokenizer, store.info["added_after"], "chat" in store.info) == (None, [], False)
    WRITERS[extension](pd.DataFrame(ANSWERS), path)
    assert targets(path) == ANSWER_TARGETS


def test_text_comes_before_ids_and_any_field_may_hold_them():
    records = [{"text": "Hello", "input_ids": [1, 2], "own": {"tokens": [300, 4], "labels": [-100, 4]}}]
    assert documents(Store(records)) == [[15496, 50256]]
    assert documents(Store(records, field="input_ids")) == [[1, 2]]
    assert targets(records, field="own.tokens") == [[4, -100, -100, -100]]
    with pytest.raises(ValueError, match="not UTF-8"):
        Store(pa.table({"image": [b"\x89PNG"]}), field="image")


@pytest.mark.parametrize("name", ["loss_mask", "completion_mask", "assistant_masks", "label_mask"])
@pytest.mark.parametrize("kind", [int, bool, float])
def test_a_loss_mask_reaches_the_batch_as_labels_do(name, kind):
    records = [{"input_ids": own["input_ids"], name: [kind(label >= 0) for label in own["labels"]]} for own in ANSWERS]
    assert targets(records) == ANSWER_TARGETS


def test_labelled_ids_are_packed_whole_by_default(tmp_path):
    for inputs in (iter(ANSWERS), write_records(tmp_path / "a.jsonl", ANSWERS)):
        [batch] = Loader(inputs, max_length=7, overlong="error")
        assert (batch.segment_ids.tolist(), batch.loss_tokens) == ([[1, 1, 1, 1, 2, 2, 2]], 3)


def test_padding_is_left_out_on_either_side():
    records = [
        {"input_ids": [0, 0, 1, 2], "attention_mask": [0, 0, 1, 1], "labels": [0, 9, 1, 2]},
        {"input_ids": [0, 0, 0, 0], "attention_mask": [0, 0, 0, 0], "labels": [-100] * 4},
        {"input_ids": [3, 0, 4, 0], "attention_mask": [1, 1, 1, 0], "labels": [3, 0, -100, -100]},
    ]
    store = Store(records)
    assert (documents(store), store.info["read"]["empty"]) == ([[1, 2], [3, 0, 4]], 1)
    assert targets(store) == [[2, -100, -100, -100], [0, -100, -100, -100]]


def test_a_store_a_stream_and_a_pipe_give_the_same_batches(tmp_path):
    draw = random.Random(3)
    rows = [draw.choices(range(100_000), k=draw.randint(2, 30)) for _ in range(3000)]
    records = [{"input_ids": ids, "labels": [draw.choice([own, -100]) for own in ids]} for ids in rows]
    path = write_records(tmp_path / "a.jsonl", records)
    store = prepare(path, tmp_path / "out", shard_size="100K")
    assert store.info["shards"] > 3
    settings = {"layout": "padded", "max_length": 32, "batch_size": 500}
    expected = pairs(Loader(store, shuffle=False, **settings))
    assert [row for _, own in expected for row in own] == [(own["labels"][1:] + [-100] * 32)[:32] for own in records]
    assert pairs(rust_batches(path, stream=True, **settings)) == expected
    assert pairs(Loader(iter(records), stream=True, max_length=32, batch_size=500)) == expected
    piped = run(RELEASE / "tokenloom", "prepare", "-", "--out", tmp_path / "piped", "--json", input=path.read_text())
    assert json.loads(piped)["loss_tokens"] == sum(label >= 0 for own in records for label in own["labels"][1:])
    with pytest.raises(AssertionError, match="--ids-only"):
        rust("export", tmp_path / "out", format="raw", out=tmp_path / "raw")
    assert json.loads(files(tmp_path / "out")["manifest.json"])["requires"] == ["loss", "loss-from-labels"]


def test_only_a_tokenizer_that_is_named_is_recorded_and_adds_eos():
    store = Store(ANSWERS, tokenizer="gpt2", eos=True)
    assert (store.info["tokenizer"], store.info["dtype"]) == ("gpt2", "uint16")
    assert documents(store) == [[1, 2, 3, 4, 50256], [5, 6, 7, 50256]]
    assert targets(store, max_length=5) == [[-100, 3, 4, 50256, -100], [6, -100, -100, -100, -100]]
    assert Loader(ANSWERS, stream=True).tokenizer is None
    with pytest.raises(ValueError, match="name it with `tokenizer`"):
        Store(ANSWERS, eos=True)
    mixed = Loader(
        [[{"input_ids": [7, 8]}], Documents(["Hello"])], weights=[1, 1], layout="padded", max_length=3, pad_id=0
    )
    assert {tuple(row) for row in next(iter(mixed)).targets.tolist()} == {(8, -100, -100), (50256, -100, -100)}


@pytest.mark.parametrize(
    ("record", "settings", "words"),
    [
        ({"input_ids": [1, -100]}, {}, "-100 is no id"),
        ({"input_ids": [2**32]}, {}, "4294967296 is no id"),
        ({"input_ids": [1.5]}, {}, "integers, and has `1.5`"),
        ({"input_ids": [1, None]}, {}, "integers, and has `null`"),
        ({"input_ids": "[1 2 ... 9]"}, {}, r'has `"\.\.\."`'),
        ({"input_ids": 7}, {}, "list of integers"),
        ({"ids": [1]}, {}, "no field `input_ids`"),
        ({"input_ids": [50_257]}, {"tokenizer": "gpt2"}, "50257 is not in gpt2's vocabulary"),
        ({"input_ids": [65_536]}, {"dtype": "uint16"}, "65536 does not fit in uint16"),
        ({"input_ids": [1, 2], "attention_mask": [1]}, {}, "has 2 values, and `attention_mask` has 1"),
        ({"input_ids": [1, 2], "attention_mask": [1, 2]}, {}, "0 and 1, and has 2"),
        ({"input_ids": [1, 2], "labels": [2, -100]}, {}, 'no shift.*loss="all"'),
        ({"input_ids": [1, 2], "labels": [1, 2]}, {}, 'only one of this record and the first.*loss="labels"'),
    ],
)
def test_a_bad_record_has_its_file_and_line(record, settings, words, tmp_path):
    path = write_records(tmp_path / "a.jsonl", [{"input_ids": [1]}, record, {"input_ids": [2]}])
    with pytest.raises(ValueError, match=f"a.jsonl, line 2: .*{words}"):
        Store(path, **settings)
    with pytest.warns(UserWarning, match="skipped: 1"):
        assert documents(Store(path, on_error="skip", **settings)) == [[1], [2]]


def test_loss_says_what_becomes_of_labels():
    records = [{"input_ids": [1, 2, 3], "labels": 0}, {"input_ids": [4, 5, 6], "labels": [-100, -100, 6]}]
    assert targets(records, loss="all") == [[2, 3, -100, -100], [5, 6, -100, -100]]
    assert targets(records, loss="labels") == [[2, 3, -100, -100], [-100, 6, -100, -100]]
    with pytest.raises(ValueError, match="is for conversations"):
        Store(Documents(["Hello"]), loss="all")


@pytest.mark.parametrize(
    "dtype", ["u1", "i1", *(order + kind + size for order in "<>" for kind in "iu" for size in "248")]
)
def test_an_array_of_any_integers_is_read_as_numpy_reads_it(dtype, tmp_path):
    largest = min(np.iinfo(dtype).max, 2**32 - 1)
    ids = np.random.default_rng(0).integers(largest, size=(6, 35), endpoint=True).astype(dtype)
    ids[3, 4] = largest
    for version, array in [((1, 0), ids.ravel()), ((2, 0), ids), ((3, 0), np.asfortranarray(ids))]:
        with (path := tmp_path / f"{version[0]}.npy").open("wb") as file:
            np.lib.format.write_array(file, array, version)
        assert Store(path).tokens().tolist() == np.load(path).ravel().tolist()
    [batch] = rust_batches(tmp_path, layout="blocks", max_length=629, shuffle=False)
    assert batch["inputs"] == [(ids.ravel().tolist() * 3)[:-1]]


def save_array(array):
    def save(path):
        with path.open("wb") as file:
            np.save(file, array)

    return save


@pytest.mark.parametrize(
    ("name", "write", "words"),
    [
        ("a.npy", save_array(np.array([1, -100], "i2")), "-100 at place 1"),
        ("a.npy", save_array(np.array([1, -1], "i4")), "-1 at place 1"),
        ("a.npy", save_array(np.array([2**32])), "4294967296 at place 0"),
        ("a.bin", save_array(np.ones(4)), "floats"),
        ("a.npy", save_array(np.array([[1], [2, 3]], object)), "pickled"),
        ("a.npy", save_array(np.ones((2, 2, 2), int)), "3 dimensions"),
        ("a.npy", save_array(np.ones(0, int)), "empty"),
        ("a.npz", lambda path: np.savez(path, TEXT_IDS), ".npz"),
        ("a.pt", lambda path: torch.save(torch.tensor(TEXT_IDS), path), "PyTorch"),
        ("a.bin", lambda path: torch.save(torch.tensor(TEXT_IDS), path), "PyTorch"),
        ("a.bin", lambda path: torch.save(TEXT_IDS, path, _use_new_zipfile_serialization=False), "PyTorch"),
        ("a.bin", lambda path: path.write_bytes(pickle.dumps(TEXT_IDS)), "pickle"),
        ("a.safetensors", lambda path: save_file({"ids": TEXT_IDS}, path), "a safetensors file"),
        ("a.bin.gz", lambda path: path.write_bytes(gzip.compress(TEXT_IDS.astype("u2").tobytes())), "gzip"),
        ("a.bin", lambda path: path.write_bytes(lzma.compress(TEXT_IDS.astype("u2").tobytes())), "xz"),
        ("a.bin", TEXT_IDS.astype("i8").tofile, "like int64"),
        ("a.bin", TEXT_IDS[:3].astype("i8").tofile, "like int64"),
        ("a.bin", TEXT_IDS.astype(">i8").tofile, "like big-endian int64"),
        ("a.bin", TEXT_IDS.astype(">i4").tofile, "like big-endian int32"),
        ("a.bin", TEXT_IDS.astype(">u2").tofile, "like big-endian uint16"),
        ("a.bin", TEXT_IDS.astype("f4").tofile, "like float32"),
        ("a.bin", TEXT_IDS.astype("f8").tofile, "like float64"),
        ("a.bin", np.append(TEXT_IDS, -100).astype("i4").tofile, "32 bits|-100"),
        ("a.bin", lambda path: path.write_text(SAMPLE_TEXT), "text|16 bits"),
    ],
)
@pytest.mark.parametrize("dtype", [None, "uint32"])
def test_what_would_give_wrong_ids_is_refused_by_name(name, write, words, dtype, tmp_path):
    write(tmp_path / name)
    with pytest.raises(ValueError, match=f"{name}: .*({words})"):
        Store(tmp_path / name, dtype=dtype)


def test_bare_ids_are_read_in_their_own_width_alone(tmp_path):
    for ids in (TEXT_IDS, TEXT_IDS % 65, TEXT_IDS % 4, np.append(TEXT_IDS[:9], [50256] * 999)):
        ids.astype("u2").tofile(narrow := tmp_path / "headless.npy")
        ids.astype("i4").tofile(wide := tmp_path / "wide.bin")
        assert Store(narrow).tokens().tolist() == Store(wide, dtype="uint32").tokens().tolist() == ids.tolist()
        with pytest.raises(ValueError, match="32 bits wide"):
            Store(wide)
    with pytest.raises(ValueError, match="16 bits wide"):
        Store(narrow, dtype="uint32")
    (portuguese := tmp_path / "train.pt").write_text("Bom dia")
    assert Tokenizer().decode(Store(portuguese)[0]) == "Bom dia"


def test_an_array_that_is_cut_anywhere_is_refused(tmp_path):
    np.save(path := tmp_path / "a.npy", TEXT_IDS[:3])
    whole = path.read_bytes()
    for length in range(6, len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="cut"):
            Store(path)
