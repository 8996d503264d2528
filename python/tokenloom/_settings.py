"""Keyword arguments. They are the keys of a config file, and have the same meanings and defaults."""

import difflib
import inspect
import json
import operator
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NotRequired, TypedDict, get_args

from tokenloom import _native, _objects
from tokenloom._objects import ArrowStream, ObjectInput

if TYPE_CHECKING:
    from tokenloom._tokenizer import Tokenizer

StrPath = str | os.PathLike[str]
#: Files, folders, globs, stores or URLs.
Inputs = StrPath | Iterable[StrPath]
#: A dataset, an Arrow table, an iterable of dicts or of tables, or `Documents`.
Records = ArrowStream | Iterable[Mapping[str, Any] | ArrowStream]
#: Any of those, or a list of them.
Data = Inputs | Records | Sequence[StrPath | Records]
#: Bytes, or text such as "256M".
Size = int | str
#: What becomes of text that spells a special token: it stays text, or it is that token.
Special = Literal["text", "parse"]
Split = Literal["train", "validation"]
Steps = str | Sequence[int | range]
#: Every key of a job, as Rust's `Config` has them.
Job = dict[str, Any]


class ReadSettings(TypedDict, total=False):
    """How inputs become documents."""

    field: str
    input_format: Literal["text", "jsonl", "json", "csv", "tsv", "parquet", "arrow"]
    documents: Literal["file", "line", "paragraph"]
    encoding: str
    filter: str | Sequence[str]
    literal_quotes: bool
    on_error: Literal["stop", "skip"]
    workers: int


class TokenizerSettings(TypedDict, total=False):
    """What a tokenizer's files leave out."""

    pattern: str
    #: Each is "SPELLING" or "SPELLING=ID".
    special_tokens: Sequence[str]
    prefix: Sequence[str]
    eos_token: str


class TokenizeSettings(ReadSettings, TokenizerSettings, total=False):
    """How documents become ids."""

    tokenizer: "StrPath | Tokenizer"
    add_special: bool
    special: Special
    eos: bool
    dtype: Literal["uint16", "uint32"]
    keep: Sequence[str]
    chat: bool
    chat_template: StrPath
    chat_variables: dict[str, Any]
    loss: Literal["assistant", "last", "all", "labels"]
    inline_tools: bool
    allow_lost_reasoning: bool
    split_turns: bool
    pairs: bool


class PrepareSettings(TokenizeSettings, total=False):
    """How a store is written."""

    shard_size: Size


class StoreSettings(TokenizeSettings, total=False):
    """How a store is opened, or made in memory."""

    memory_limit: Size
    #: Where the shards of a store at a URL are kept, and the most that they may take.
    cache_dir: StrPath
    cache_size: Size
    split: Split
    validation_share: float


class Source(TypedDict):
    """One named source of a mixture."""

    name: str
    inputs: Data
    weight: float
    field: NotRequired[str]
    filter: NotRequired[list[str]]
    chat: NotRequired[bool]


class Phase(TypedDict):
    """What changes once a run has taken `from_tokens` slots, over all ranks."""

    from_tokens: float
    weights: NotRequired[Sequence[float]]
    length: NotRequired[int]
    batch_size: NotRequired[int]


class BatchSettings(TypedDict, total=False):
    """How a store becomes batches."""

    layout: Literal["windows", "blocks", "random", "padded", "packed"]
    max_length: int
    stride: int
    packing: Literal["cut", "best-fit"]
    overlong: Literal["split", "truncate", "drop", "error"]
    attend_across: bool
    position_ids: Literal["restart", "continue"]
    special_loss: bool
    max_tokens: int
    pad_id: int
    pad_to: Literal["max-length", "longest"]
    pad_multiple: int
    max_segments: int
    fim_rate: float
    fim_spm_rate: float
    fim_tokens: Sequence[str]
    batch_size: int
    shuffle: bool
    order: Literal["torch", "torch-distributed", "feistel", "chunked", "torch-generator", "torch-sampler"]
    #: The indices of the only rows to serve.
    subset: Sequence[int]
    row_weights: Sequence[float]
    replacement: bool
    num_samples: int
    lanes: int
    #: In shards.
    shuffle_window: int
    shuffle_documents: bool
    repack: bool
    drop_last: bool
    tail: Literal["repeat", "mask", "drop"]
    seed: int
    rank: int
    world_size: int
    weights: Sequence[float]
    workers: int
    prefetch: int
    resume: StrPath
    allow_change: bool
    phases: Sequence[Phase]
    #: Such as "1200-1250,4000", or a list of steps and ranges.
    skip_steps: Steps
    exclude: Inputs
    validate: str


class LoaderSettings(StoreSettings, BatchSettings, total=False):
    """How inputs become batches."""

    sources: Sequence[Source]
    stream: bool


def spell_out_keywords(function: Callable[..., object]) -> None:
    """Makes `help` list the keywords that `**settings: Unpack[…]` stands for. None is each one's default."""
    signature = inspect.signature(function)
    *named, settings = signature.parameters.values()
    for key, kind in get_args(settings.annotation)[0].__annotations__.items():
        named.append(inspect.Parameter(key, settings.KEYWORD_ONLY, default=None, annotation=kind))
    function.__signature__ = signature.replace(parameters=named)  # type: ignore[attr-defined]


def check_keywords(keywords: Mapping[str, object], allowed: type, function: str) -> None:
    """Refuses, as Python would, a keyword that the `TypedDict` `allowed` does not have."""
    for key in keywords:
        if key not in allowed.__annotations__:
            nearest = difflib.get_close_matches(key, allowed.__annotations__, n=1)
            advice = f"; did you mean `{nearest[0]}`?" if nearest else ""
            raise TypeError(f"{function} got an unexpected keyword argument `{key}`{advice}")


def to_json(settings: Mapping[str, object]) -> str:
    def plain(value: Any) -> object:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, range):
            return list(value)
        if hasattr(value, "tolist"):  # numpy's and PyTorch's numbers and arrays
            return value.tolist()
        if hasattr(value, "__index__"):
            return operator.index(value)
        raise TypeError(f"a setting cannot be of type {type(value).__name__}")

    return json.dumps(settings, default=plain, allow_nan=False)


def listed(inputs: Any, *known: type) -> list[Any]:
    """Each input as a path or an `ObjectInput`, unless it is of a `known` type."""
    if not (found := _objects.listed(inputs, *known)):
        raise ValueError("the list of inputs is empty")
    return found


def absolute(path: StrPath) -> str:
    """A path that still holds after `chdir`, and in another process. A URL and an object stay as they are."""
    if isinstance(path, ObjectInput):
        return path
    if not (text := os.fspath(path)):
        raise ValueError("a path is empty")
    if re.match(r"(s3|gs|az|hf|https?):/[^/]", text):
        raise ValueError("a URL has one slash after its scheme, which is what `Path` makes of two; give it as a str")
    return text if path == "-" or _native.is_url(text) else str(Path(path).absolute())


def settle_inputs(job: Job, given: Mapping[str, Any]) -> None:
    """Gives a job that came back from Rust the objects that were `given`, and absolute paths."""
    job["inputs"] = given.get("inputs") or job["inputs"]
    for source, own in zip(job.get("sources", []), given.get("sources", []), strict=False):
        source["inputs"] = own["inputs"]
    parts = [job, *job.get("sources", [])]
    for part in parts:
        inputs = [absolute(path) for path in part["inputs"]]
        part["inputs"] = inputs if part.get("weights") else _objects.joined(inputs)
    _objects.name_apart(part["inputs"] for part in parts)


def _spelt(steps: int | range) -> str:
    if isinstance(steps, range):
        return f"{steps.start}-{steps.stop - 1}" if steps and steps.step == 1 else ",".join(map(str, steps))
    return str(steps)


def resolve(inputs: Data | None, keywords: Mapping[str, Any], config: StrPath | None = None) -> Job:
    """The job that `keywords` make of the file `config`, with its paths made absolute."""
    given = {key: value for key, value in keywords.items() if value is not None}
    if hasattr(given.get("tokenizer"), "_as_settings"):
        given = given.pop("tokenizer")._as_settings() | given
    if isinstance(given.get("tokenizer"), os.PathLike):
        given["tokenizer"] = absolute(given["tokenizer"])
    if inputs is not None:
        given["inputs"] = listed(inputs)
    if not isinstance(steps := given.get("skip_steps", ""), str | int):
        given["skip_steps"] = [_spelt(item) for item in ([steps] if isinstance(steps, range) else steps)]
    if isinstance(given.get("filter"), str):
        given["filter"] = [given["filter"]]
    for source in given.pop("sources", []):
        check_keywords(source, Source, "a source")
        given.setdefault("sources", []).append(source | {"inputs": listed(source.get("inputs", []))})

    job: Job = json.loads(_native.resolve(to_json(given), config))
    settle_inputs(job, given)
    job["exclude"] = [absolute(path) for path in job["exclude"]]
    for key in ("out", "resume", "chat_template", "cache_dir"):
        job[key] = job[key] and absolute(job[key])
    if (name := job["tokenizer"]) and not _native.Tokenizer.is_built_in(name) and Path(name).exists():
        job["tokenizer"] = absolute(name)
    return job


def require_inputs(job: Job) -> Job:
    if not (job["inputs"] or job["sources"]):
        raise ValueError("no input was named; give a file, a folder, a glob or a store")
    return job


def one_shot_input(job: Job) -> str | None:
    """What to call an input that can be read only once, if there is one."""
    if any(own.is_one_shot for own in _objects.of_job(job)):
        return "an iterator"
    paths = (path for part in [job, *job["sources"]] for path in part["inputs"] if not _native.is_url(path))
    is_pipe = (path == Path("-") or path.is_fifo() or path.is_relative_to("/dev/stdin") for path in map(Path, paths))
    return "a pipe" if any(is_pipe) else None
