"""Datasets, Arrow tables and iterables as inputs give what a file of the same records gives."""

import datetime
import itertools
import json
import pickle
import sqlite3
import threading
from pathlib import Path

import datasets
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import files, pairs, python, write_corpus, write_records
from torch.utils.data import DataLoader

from tokenloom import Documents, Loader, Store, Tokenizer, _settings, curate, prepare, train_tokenizer
from tools.shell import ROOT

KINDS = {
    "Dataset": datasets.Dataset.from_list,
    "Dataset as torch": lambda records: datasets.Dataset.from_list(records).with_format("torch"),
    "IterableDataset": lambda records: datasets.Dataset.from_list(records).to_iterable_dataset(),
    "IterableDataset as pandas": lambda records: KINDS["IterableDataset"](records).with_format("pandas"),
    "Table": pa.Table.from_pylist,
    "RecordBatchReader": lambda records: pa.Table.from_pylist(records).to_reader(7),
    "batches": lambda records: iter(pa.Table.from_pylist(records).to_batches(7)),
    "pandas": pd.DataFrame,
    "Polars": pl.DataFrame,
    "LazyFrame": pl.LazyFrame,
    "DuckDB": lambda records: duckdb.connect().from_arrow(pa.Table.from_pylist(records)),
    "list": list,
    "generator": lambda records: (record for record in records),
    "several": lambda records: [pa.Table.from_pylist(records[:5]), records[5:9], pl.DataFrame(records[9:])],
}


class Refusal(Exception):
    pass


@pytest.fixture
def records(corpus):
    return [json.loads(line) | {"number": number} for number, line in enumerate(corpus.read_text().splitlines())]


def documents(store):
    return [ids.tolist() for ids in store]


def texts(inputs, **settings):
    return list(map(Tokenizer().decode, Store(inputs, eos=False, **settings)))


@pytest.mark.parametrize("kind", KINDS)
def test_every_call_reads_it_as_it_does_a_file(kind, records, tmp_path):
    make, path = KINDS[kind], write_records(tmp_path / "a.jsonl", records)
    settings = {"filter": "number>=3", "keep": ["number"]}
    store = prepare(make(records), tmp_path / "store", **settings)
    assert documents(store) == documents(Store(make(records), **settings)) == documents(Store(path, **settings))
    assert (store.origin(7)["line"], store.origin(7)["fields"]) == (11, {"number": 10})
    for stream in (False, True):
        assert pairs(Loader(make(records), stream=stream)) == pairs(Loader(path, stream=stream))

    kept = []
    for name, inputs in [("object", make(records)), ("file", path)]:
        curate(inputs, tmp_path / name, stages=["length", "exact-dedup"], length={"min_chars": 90})
        kept.append([json.loads(line) for line in (tmp_path / name / "kept/00000.jsonl").read_text().splitlines()])
    assert 0 < len(kept[0]) < len(records)
    assert [(own["text"], own["number"]) for own in kept[0]] == [(own["text"], own["number"]) for own in kept[1]]
    train_tokenizer(make(records), tmp_path / "object.json", vocab_size=300)
    train_tokenizer(path, tmp_path / "file.json", vocab_size=300)
    assert (tmp_path / "object.json").read_bytes() == (tmp_path / "file.json").read_bytes()


@pytest.mark.parametrize("kind", KINDS)
def test_conversations_and_ids_too(kind, records, tmp_path):
    turns = ([{"role": role, "content": own["text"]} for role in ("user", "assistant")] for own in records[:12])
    chats = [{"messages": messages} for messages in turns]
    settings = {"chat": True, "chat_template": ROOT / "configs/chat.jinja", "max_length": 512}
    expected = pairs(Loader(write_records(tmp_path / "a.jsonl", chats), **settings))
    assert pairs(Loader(KINDS[kind](chats), **settings)) == expected
    ids = [[number, 70_000] for number in range(12)]
    assert documents(Store(KINDS[kind]([{"input_ids": own} for own in ids]))) == ids


def test_a_datasets_rows_are_those_that_it_gives_itself(tmp_path):
    whole = datasets.Dataset.from_dict({"text": [str(number) for number in range(2500)], "other": ["a"] * 2500})
    whole.save_to_disk(tmp_path / "saved", num_shards=3)
    for dataset in [
        whole.select(range(10, 20)),
        whole.select([5, 3, 3]),
        datasets.load_from_disk(tmp_path / "saved").shuffle(seed=1).filter(lambda row: "7" not in row["text"]),
        datasets.concatenate_datasets([whole.shard(7, 2, contiguous=False), whole]).with_format("numpy"),
        whole.with_transform(lambda rows: {"text": [text + "!" for text in rows["text"]]}),
        whole.rename_columns({"text": "other", "other": "text"}),
        whole.to_iterable_dataset(4).shuffle(seed=1).map(lambda row: {"text": row["text"] * 2}).take(50),
    ]:
        assert texts(dataset) == [row["text"] for row in dataset]
    for dataset in (whole, whole.shuffle(seed=1)):
        with pytest.raises(ValueError, match="no column `text`"):
            Store(dataset.with_format("numpy", columns=["other"]))
    with pytest.raises(ValueError, match=r"splits `train`, `test`; name one, as in dataset\['train'\]"):
        Store(whole.train_test_split(0.1))


def test_strings_are_paths_unless_they_are_documents(corpus):
    paths = [str(corpus)] * 2
    for inputs in (paths, iter(paths), pd.Series(paths), pl.Series(paths), np.array(paths)):
        assert len(Store(inputs)) == 240
    for inputs in (
        paths,
        iter(paths),
        pd.Series(paths),
        pa.array(paths),
        datasets.Dataset.from_dict({"a": paths})["a"],
    ):
        assert texts(Documents(inputs)) == paths
    assert texts(Documents(["a\nb", None, "", "\ud800织"])) == ["a\nb", "\ufffd织"]
    with pytest.raises(TypeError, match="iterable of texts"):
        Documents("Hello")
    with pytest.raises(TypeError, match="both paths and Python objects"):
        Store([corpus, Documents(paths)])


def test_a_field_that_is_not_read_may_hold_anything():
    odd = [datetime.date.min, object(), b"\xff", {1}, {(1, 2): 3}, float("nan"), np.ones(2), 10**30]
    assert texts([{"text": "a", "odd": value} for value in odd]) == ["a"] * len(odd)
    assert texts(pd.DataFrame({"text": "a", "odd": odd, "time": pd.NaT})) == ["a"] * len(odd)
    frame = pl.DataFrame({"text": ["a"], "null": [None], "lists": [{"empty": []}], "object": [object()]})
    assert texts(frame.with_columns(wide=pl.lit(1, pl.Int128))) == ["a"]
    with pytest.raises(ValueError, match=r"<list>, row 2: the field `text` should be a string"):
        Store([{"text": "a"}, {"text": object()}])


def test_objects_are_sources_of_a_mixture(records, corpus, tmp_path):
    halves = [records[:60], records[60:]]
    paths = [write_records(tmp_path / f"{number}.jsonl", half) for number, half in enumerate(halves)]
    tables = [pa.Table.from_pylist(half) for half in halves]
    settings = {"max_length": 8, "tensors": "numpy"}
    expected = pairs(itertools.islice(Loader([*paths, corpus], weights=[3, 2, 1], **settings), 9))
    weighted = Loader([*tables, corpus], weights=[3, 2, 1], **settings)
    sources = [
        {"name": str(weight), "inputs": own, "weight": weight}
        for own, weight in zip([*tables, corpus], [3, 2, 1], strict=True)
    ]
    for loader in (pickle.loads(pickle.dumps(weighted)), weighted, Loader(sources=sources, **settings)):
        assert pairs(itertools.islice(loader, 9)) == expected
    assert list(weighted.validation_loaders()) == ["<Table>", "<Table 2>", str(corpus)]


def test_only_an_iterator_is_read_just_once(records):
    again = Loader(records, stream=True)
    assert pairs(again) == pairs(again) == pairs(pickle.loads(pickle.dumps(again))) != []
    assert documents(pickle.loads(pickle.dumps(Store(records)))) == documents(Store(records))
    with pytest.raises(ValueError, match="cannot share a pipe or a Python object"):
        list(DataLoader(again, batch_size=None, num_workers=1))
    once = Loader(iter(records), stream=True)
    assert pairs(once) == pairs(again)
    with pytest.raises(ValueError, match="only once"):
        list(once)
    for own in (once, Store(iter(records))):
        with pytest.raises(TypeError, match="iterator cannot be pickled"):
            pickle.dumps(own)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("count", [0, 1, 20_000])
@pytest.mark.parametrize("exception", [Refusal("no"), KeyboardInterrupt()])
def test_a_generators_exception_comes_through_as_itself(exception, count, workers, tmp_path):
    def failing(item):
        yield from itertools.repeat(item, count)
        raise exception

    def reader():
        batch = pa.record_batch({"text": ["warp and weft"]})
        return pa.RecordBatchReader.from_batches(
            batch.schema, itertools.islice(failing(batch), max(0, count - 9), None)
        )

    settings = {"workers": workers, "on_error": "skip"}
    for name, inputs in [("texts", lambda: Documents(failing("warp and weft"))), ("reader", reader)]:
        for call in [
            lambda own, out: prepare(own, out / "store", **settings),
            lambda own, out: curate(own, out / "clean", stages=["length"], **settings),
            lambda own, out: train_tokenizer(own, out / "own.json", vocab_size=300, **settings),
            lambda own, _: Store(own, **settings),
            lambda own, _: list(Loader(own, stream=True, batch_size=64, **settings)),
        ]:
            with pytest.raises(type(exception)) as raised:
                call(inputs(), tmp_path / name)
            assert raised.value is exception
    assert not any(tmp_path.glob("*/*.json")) and not any(tmp_path.glob("*/*/*.json"))


def test_a_generator_runs_once_and_on_the_callers_thread(tmp_path):
    database, starts = sqlite3.connect(":memory:"), []
    database.execute("create table pages as select 'warp' as text union all select 'weft'")

    class Pages:
        def __iter__(self):
            starts.append(threading.get_ident())
            for _ in range(20_000):
                yield from ({"text": text} for (text,) in database.execute("select text from pages"))

    assert len(prepare(Pages(), tmp_path / "out")) == 40_000
    assert list(Loader(Pages(), stream=True, batch_size=64))
    assert starts == [threading.get_ident()] * 2
    database.close()


def test_a_stream_reads_only_so_far_ahead_of_an_endless_generator():
    counter = itertools.count()
    loader = Loader(Documents(f"{number} " + "warp " * 200 for number in counter), stream=True, workers=1)
    assert len(list(itertools.islice(loader, 100))) == 100
    assert next(counter) < 10_000


@pytest.mark.parametrize("exception", [Refusal, KeyboardInterrupt])
def test_another_object_of_the_same_kind_is_never_finished_work(exception, tmp_path):
    def interrupted():
        yield from ["first"] * 50_000
        raise exception

    for job, settings in [(prepare, {}), (curate, {"stages": ["exact-dedup"]})]:
        out, fresh = tmp_path / job.__name__, tmp_path / f"{job.__name__}-fresh"
        with pytest.raises(exception):
            job(Documents(interrupted()), out, **settings)
        job(Documents(["second"]), out, **settings)
        with pytest.raises(ValueError, match="already holds"):
            job(Documents(["third!"]), out, **settings)
        job(Documents(["third!"]), out, overwrite=True, **settings)
        job(Documents(["third!"]), fresh, **settings)
        assert files(out) == files(fresh)


SIGNALLED = """
import os, signal, sys, time, tokenloom
def texts():
    yield from ["warp and weft"] * 50_000
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(600)
try:
    tokenloom.prepare(tokenloom.Documents(texts()), sys.argv[1])
except KeyboardInterrupt:
    print("interrupted")
left = iter(tokenloom.Loader(iter(lambda: {"text": "warp"}, None), stream=True, tensors="numpy"))
next(left)
"""


def test_ctrl_c_reaches_a_waiting_generator_and_a_running_stream_lets_python_end(tmp_path):
    assert python(SIGNALLED, tmp_path / "out", timeout=60) == "interrupted\n"


FORKED = """
import json, os, sys, tokenloom
class Lines:
    def __iter__(self):
        with open(sys.argv[1]) as lines:
            yield from map(json.loads, lines)
loader = tokenloom.Loader(Lines(), stream=True, tensors="numpy", batch_size=64)
if child := os.fork():
    os.waitpid(child, 0)
print(sum(int(batch.inputs.sum()) for batch in loader), flush=True)
if not child:
    os._exit(0)
"""


def test_a_forked_stream_reads_its_object_anew(tmp_path):
    corpus = write_corpus(tmp_path / "corpus.jsonl", documents=8000)
    expected = sum(int(batch.inputs.sum()) for batch in Loader(corpus, stream=True, batch_size=64))
    assert python(FORKED, corpus, timeout=60).split() == [str(expected)] * 2


def test_a_url_reaches_rust_as_it_was_given():
    urls = ["s3://bucket/a//b/*.jsonl", "hf://datasets/own/name", "https://example.com/a.jsonl?b=/./c"]
    job = _settings.resolve(urls, {"out": "s3://bucket/out/"})
    assert (job["inputs"], job["out"]) == (urls, "s3://bucket/out/")
    with pytest.raises(ValueError, match="give it as a str"):
        _settings.resolve(urls, {"out": Path("s3://bucket/out")})
