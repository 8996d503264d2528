"""Python objects as inputs: datasets, Arrow tables and iterables of records.

Each becomes an iterator of JSON lines and Arrow streams, which Rust reads as it does a pipe. No library is imported for
this: whoever has one of its objects has imported it.
"""

import datetime
import decimal
import json
import os
import sys
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Set
from itertools import chain
from typing import Any, Protocol, Self

#: What Rust's reader hands a worker at once.
BATCH_BYTES = 256 << 10
#: After this long a slow generator's records go out, however few they are.
BATCH_SECONDS = 0.1
#: The rows that are copied at once, of a table whose rows do not lie in Arrow's format and in order.
COPIED_ROWS = 1000


class ArrowStream(Protocol):
    """A table of pyarrow, pandas, Polars or DuckDB, or anything else with Arrow's PyCapsule interface."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class Documents:
    """Texts as an input, each one a document. Without it, strings are paths.

    `texts` is any iterable of them, which is read as it is needed. `None` is an empty document.
    """

    def __init__(self, texts: Iterable[str | None]) -> None:
        if isinstance(texts, str | bytes | Mapping) or _is_table(texts):
            raise TypeError(f"Documents() takes a list or another iterable of texts, and got a {type(texts).__name__}")
        self.texts = texts

    def __iter__(self) -> Iterator[dict[str, str | None]]:
        return ({"text": text} for text in self.texts)


class ObjectInput(str):
    """Stands for objects among a job's inputs, and in JSON is the name that messages call them by."""

    _objects: list[Any]
    #: Whether it can be read only once, as a generator can.
    is_one_shot: bool
    _was_read: bool

    def __new__(cls, name: str, objects: list[Any]) -> Self:
        own = super().__new__(cls, name)
        own._objects, own.is_one_shot, own._was_read = objects, any(map(_is_one_shot, objects)), False
        return own

    def __reduce__(self) -> tuple[type[Self], tuple[str, list[Any]]]:
        return type(self), (str(self), self._objects)

    def start(self) -> Iterator[bytes | ArrowStream]:
        if self.is_one_shot and self._was_read:
            raise ValueError(f"{self} can be read only once; write it to a store with `prepare` to read it again")
        self._was_read = True
        return chain.from_iterable(map(_batches, self._objects))


class _Peeked:
    """An iterable whose first item was looked at. The first reading goes on from there, so nothing runs twice."""

    def __init__(self, iterable: Iterable[Any], started: Iterator[Any] | None = None) -> None:
        self.iterable, self._started = iterable, started

    def __iter__(self) -> Iterator[Any]:
        started, self._started = self._started, None
        return iter(self.iterable) if started is None else started

    def __reduce__(self) -> tuple[type[Self], tuple[Iterable[Any]]]:
        return type(self), (self.iterable,)


def listed(inputs: Any, *known: type) -> list[Any]:
    """Each of `inputs` as a path, an `ObjectInput`, or what it is if that is one of the `known` types."""

    def is_named(item: object) -> bool:
        return isinstance(item, (str, os.PathLike, *known))

    if is_named(inputs):
        return [inputs]
    if _is_dataset(inputs):
        return [_input_of(inputs)]
    items = iter(inputs)
    for first in items:
        rest = chain([first], items)
        is_several = isinstance(inputs, list | tuple) and (_is_dataset(first) or _is_collection(first))
        if not (is_named(first) or is_several):
            return [_input_of(_Peeked(inputs, rest))]
        return [item if is_named(item) else _input_of(item) for item in rest]
    return []


def joined(inputs: list[Any]) -> list[Any]:
    """Inputs that are read one after another. Objects become one input."""
    objects = [own for own in inputs if isinstance(own, ObjectInput)]
    if len(inputs) < 2 or not objects:
        return inputs
    if len(objects) < len(inputs):
        raise TypeError("the inputs are both paths and Python objects; make a Store of each, or give them `weights`")
    return [ObjectInput(f"<{len(objects)} objects>", [part for own in objects for part in own._objects])]


def name_apart(lists: Iterable[list[Any]]) -> None:
    """Numbers the objects that have the name of an earlier one."""
    counts: dict[str, int] = {}
    for inputs in lists:
        for index, own in enumerate(inputs):
            if isinstance(own, ObjectInput):
                counts[own] = counts.get(own, 0) + 1
                if counts[own] > 1:
                    inputs[index] = ObjectInput(f"{own[:-1]} {counts[own]}>", own._objects)


def of_job(job: Mapping[str, Any]) -> list[ObjectInput]:
    parts = [job, *job.get("sources", [])]
    return [own for part in parts for own in part["inputs"] if isinstance(own, ObjectInput)]


def for_native(job: Mapping[str, Any]) -> dict[str, Any]:
    return {str(own): own.start for own in of_job(job)}


def _input_of(value: Any) -> ObjectInput:
    if _is_a(value, "datasets", "DatasetDict", "IterableDatasetDict"):
        splits = ", ".join(f"`{name}`" for name in value)
        example = next(iter(value), "train")
        raise ValueError(f"the {type(value).__name__} has the splits {splits}; name one, as in dataset['{example}']")
    if not (_is_dataset(value) or _is_collection(value)):
        raise TypeError(
            f"an input is a path, a dataset, a table or an iterable of dicts, and not {type(value).__name__}"
        )
    return ObjectInput(f"<{type(value.iterable if isinstance(value, _Peeked) else value).__name__}>", [value])


def _is_a(value: object, module: str, *classes: str) -> bool:
    return isinstance(value, tuple(getattr(sys.modules.get(module), name, ()) for name in classes))


def _is_table(value: object) -> bool:
    """A column has the interface too, and one of strings is paths, as any iterable of them is."""
    return hasattr(type(value), "__arrow_c_stream__") and not (
        hasattr(type(value), "dtype") or _is_a(value, "pyarrow", "ChunkedArray")
    )


def _is_dataset(value: object) -> bool:
    """Whether its type alone shows that it holds documents."""
    return (
        isinstance(value, Documents)
        or _is_table(value)
        or _is_a(value, "datasets", "Dataset", "IterableDataset", "DatasetDict", "IterableDatasetDict")
        or _is_a(value, "polars", "LazyFrame")
    )


def _is_collection(value: object) -> bool:
    """Whether it may hold records, and is not one itself."""
    return isinstance(value, Iterable) and not isinstance(value, Mapping | bytes)


def _is_one_shot(value: Any) -> bool:
    inner = value.iterable if isinstance(value, _Peeked) else value.texts if isinstance(value, Documents) else value
    return isinstance(inner, Iterator) or _is_a(inner, "pyarrow", "RecordBatchReader")


def _batches(value: Any) -> Iterable[bytes | ArrowStream]:
    # A transform is a function of Python's rows, and every other format only chooses columns and wraps values.
    if _is_a(value, "datasets", "Dataset") and value.format["type"] != "custom":
        return _tables_of_dataset(value)
    if _is_a(value, "pandas", "DataFrame"):
        parts = (value.iloc[start : start + COPIED_ROWS] for start in range(0, len(value), COPIED_ROWS))
        # A column of Python's objects may mix types, which Arrow cannot.
        has_objects = any(dtype.name == "object" for dtype in value.dtypes)
        return _lines_and_tables(row for part in parts for row in part.to_dict("records")) if has_objects else parts
    if _is_a(value, "polars", "LazyFrame"):
        return chain.from_iterable(map(_batches, value.collect_batches()))
    if _is_a(value, "polars", "DataFrame"):
        return [value.cast({name: _standard_type(dtype) for name, dtype in value.schema.items()})]
    # Through the C interface, the exception of a generator behind a reader would become a string.
    if _is_table(value) and not _is_a(value, "pyarrow", "RecordBatchReader"):
        return [value]
    return _lines_and_tables(value)


def _tables_of_dataset(dataset: Any) -> Iterable[ArrowStream]:
    columns = dataset.column_names if dataset.format["output_all_columns"] else dataset.format["columns"]
    if dataset._indices is None:
        return [dataset.data.table.select(columns)]
    # Rows that `select`, `shuffle` or `filter` chose come as a chunk each.
    return (table.combine_chunks() for table in dataset.with_format("arrow", columns=columns).iter(COPIED_ROWS))


def _standard_type(dtype: Any) -> Any:
    """A type of Polars, with those in it replaced that it exports in a form which Arrow's C interface does not have."""
    polars = sys.modules["polars"]
    if isinstance(dtype, polars.List):
        return polars.List(_standard_type(dtype.inner))
    if isinstance(dtype, polars.Struct):
        return polars.Struct({field.name: _standard_type(field.dtype) for field in dtype.fields})
    return polars.String if str(dtype) in ("Null", "Int128", "UInt128") else dtype


def _lines_and_tables(items: Iterable[Any]) -> Iterator[bytes | ArrowStream]:
    """Records as JSON lines. A table among them stands for its rows."""
    encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), skipkeys=True, default=_plain).encode
    lines, due = bytearray(), time.monotonic() + BATCH_SECONDS
    for item in items:
        is_table = type(item) is not dict and _is_dataset(item)
        if not is_table:
            # Python's escape of a lone surrogate is JSON's too.
            lines += encode(item).encode(errors="backslashreplace")
            lines += b"\n"
        if lines and (is_table or len(lines) >= BATCH_BYTES or time.monotonic() >= due):
            yield bytes(lines)
            lines, due = bytearray(), time.monotonic() + BATCH_SECONDS
        if is_table:
            yield from _batches(item)
    if lines:
        yield bytes(lines)


def _plain(value: Any) -> object:
    """A value that JSON has no type for. A field that is not read may hold anything."""
    if hasattr(value, "tolist"):  # numpy's and PyTorch's numbers and arrays
        return value.tolist()
    if _is_a(value, "pyarrow", "Scalar"):
        return value.as_py()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, bytes | bytearray):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return list(value)
    if isinstance(value, Set | range):
        return list(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta | decimal.Decimal | uuid.UUID | os.PathLike):
        return str(value)
    if _is_a(value, "pandas.api.typing", "NAType"):
        return None
    # As a string it could be taken for a document's text.
    return {"type": type(value).__name__}
