"""Writes Arrow as pyarrow, Polars and datasets do, with JSONL twins that hold the same records."""

import datetime
import decimal
import json
import sys
from pathlib import Path

import pyarrow as pa
from pyarrow import feather, parquet

folder = sys.argv[2]


def twin(name, records):
    with Path(folder, f"{name}.jsonl").open("w") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)


def write(name, table, rows=None, new=pa.ipc.new_stream, **options):
    with new(f"{folder}/{name}", table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, rows)


def text_table(rows):
    texts = [None if i % 50 == 7 else f"Row {i}" + ": Größe 织布 🙂\n" * (i % 30) for i in range(rows)]
    metas = [{"score": i % 10 / 10, "body": text} for i, text in enumerate(texts)]
    langs = ["en", "de"] * (rows // 2)
    union = pa.UnionArray.from_sparse(pa.array([0] * rows, pa.int8()), [pa.array(range(rows))])
    return pa.table(
        {
            # What is not read has to be passed over rightly.
            "union": union,
            "runs": pa.RunEndEncodedArray.from_arrays([rows], ["all"]),
            "view": pa.array(texts, pa.string_view()),
            "nothing": pa.nulls(rows),
            "text": texts,
            "large": pa.array(texts, pa.large_string()),
            "bytes": pa.array(texts, pa.binary()),
            "coded": pa.array(texts).dictionary_encode(),
            "lang": pa.array(langs).dictionary_encode(),
            "meta": pa.array(metas, pa.struct([("score", pa.float32()), ("body", pa.string_view())])),
            "turns": [[{"say": "first"}, {"say": text}] for text in texts],
            "by_name": pa.array([[("body", text)] for text in texts], pa.map_(pa.string(), pa.string())),
        }
    )


def texts():
    table = text_table(3000)
    texts = table["text"].to_pylist()
    records = enumerate(table.select(["text", "lang"]).to_pylist())
    twin("twin", (record | {"meta": {"score": i % 10 / 10}} for i, record in records))
    write("stream.arrow", table, 700)
    write("one-batch.arrow", table)
    write("file.arrow", table, 700, pa.ipc.new_file)
    write("zstd-stream", table, 700, compression="zstd")
    write("empty.arrow", table.slice(0, 0))
    for codec in ["lz4", "zstd"]:
        feather.write_feather(table, f"{folder}/{codec}.feather", compression=codec, chunksize=700)
    feather.write_feather(table.select(["text"]), f"{folder}/v1.feather", version=1)
    coded = [pa.array(texts[:end]).dictionary_encode()[end - 1000 :] for end in [1000, 2000, 3000]]
    write("deltas.arrow", pa.table({"text": pa.chunked_array(coded)}), emit_dictionary_deltas=True)
    coded = [pa.array(texts[end - 1000 : end]).dictionary_encode() for end in [1000, 2000, 3000]]
    write("replaced.arrow", pa.table({"text": pa.chunked_array(coded)}))
    write("bad.arrow", pa.table({"text": pa.array([b"fine"] * 998 + [b"\xff", b"fine"]).view(pa.string())}), 100)
    small = text_table(8)
    write("small.arrow", small, 5)
    feather.write_feather(small, f"{folder}/small.feather", chunksize=5)


def long():
    texts = pa.array([f"{i} " + "loom " * i for i in range(3000)])
    table = pa.table({"text": texts, "view": texts.cast(pa.string_view())})
    write("plain.arrow", table)
    feather.write_feather(table, f"{folder}/packed.feather", compression="zstd")
    write("over.arrow", pa.table({"text": ["one", "a" * (129 << 20), "two"]}), compression="zstd")


def kinds():
    moment = datetime.datetime(1969, 12, 31, 23, 59, 58, 250000)
    columns = {
        "text": ["a", "b"],
        "flag": [True, None],
        "small": pa.array([-128, 127], pa.int8()),
        "wide": pa.array([2**64 - 1, 0], pa.uint64()),
        "half": pa.array([0.5, float("nan")], pa.float16()),
        "single": pa.array([0.9, -1], pa.float32()),
        "price": pa.array([decimal.Decimal("-0.05"), decimal.Decimal("12.30")], pa.decimal128(9, 2)),
        "day": [moment.date(), None],
        "at": pa.array([moment, None], pa.timestamp("ms")),
        "far": pa.array([2**63 - 1, 0], pa.timestamp("us")),
        "far_day": pa.array([2**31 - 1, 0], pa.date32()),
        "time": [moment.time(), None],
        "blob": [b"\xff\x00", b"ok"],
        "input_ids": pa.array([[1, 70000], []], pa.large_list(pa.int32())),
        "labels": pa.array([[-100, None], None], pa.list_(pa.int64())),
        "mask": [[True], [False, True]],
        "wide_ids": pa.array([[2**32 - 1], [None]], pa.list_(pa.uint32())),
        "pair": pa.array([[1, None], [3, 4]], pa.list_(pa.int16(), 2)),
        "keyed": pa.array([[(1, "x")], None], pa.map_(pa.int8(), pa.string())),
    }
    parquet.write_table(pa.table(columns), f"{folder}/kinds.parquet", row_group_size=1)
    columns["viewed"] = pa.ListViewArray.from_arrays([2, 0], [1, 2], [7, 8, 9])
    columns["span"] = [pa.MonthDayNano([1, -2, 3]), None]
    write("kinds.arrow", pa.table(columns))


def ids():
    rows = [{"input_ids": list(range(i, i + i % 700))} for i in range(1, 600)]
    table = pa.Table.from_pylist(rows)
    twin("ids", rows)
    write("ids.arrow", table, 250)
    parquet.write_table(table, f"{folder}/ids.parquet", row_group_size=250, data_page_size=1000)


def saved():
    import datasets
    import polars

    def record(name, arguments):
        call = {"type": "function", "function": {"name": name, "arguments": arguments}}
        asked = [{"role": "user", "content": f"Please {name} it for me."}]
        answer = {"role": "assistant", "content": "", "tool_calls": [call]}
        return {"messages": [*asked, answer], "text": name, "meta": {"by": name}}

    records = [record("weave", {"yarn": "silk"}), record("dye", {"shade": "red"})]
    twin("structs", records)
    datasets.Dataset.from_list(records).save_to_disk(f"{folder}/structs")
    polars.DataFrame(records).write_ipc(f"{folder}/polars.ipc")
    # A null that was written in JSON is no padding.
    records = [record("weave", {"yarn": None}), record("dye", {"vats": 2})]
    twin("json", records)
    kinds = {"messages": datasets.List(datasets.Json()), "text": datasets.Value("string"), "meta": datasets.Json()}
    datasets.Dataset.from_list(records, features=datasets.Features(kinds)).save_to_disk(f"{folder}/json")

    def turn(role, content):
        return [{"role": role, "content": content}]

    pairs = [{"prompt": turn("user", "Q"), "chosen": turn("assistant", "A"), "rejected": turn("assistant", "B")}]
    twin("pairs", pairs)
    datasets.Dataset.from_list(pairs).save_to_disk(f"{folder}/pairs")

    numbers = datasets.Dataset.from_dict({"text": [str(i) for i in range(6)]})
    both = datasets.DatasetDict(train=numbers, test=numbers.select([5]))
    both.save_to_disk(f"{folder}/both", num_shards={"train": 3, "test": 1})
    datasets.DatasetDict(train=numbers).save_to_disk(f"{folder}/one")
    # It leaves a cache file beside the data.
    datasets.load_from_disk(f"{folder}/both/train").map(lambda record: {"text": "mapped"})


globals()[sys.argv[1]]()
