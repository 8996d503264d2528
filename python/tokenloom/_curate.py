"""Curation: a document is kept, edited or dropped, with a reason."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict, Unpack

from tokenloom import _native, _notes, _objects, _settings
from tokenloom._settings import Data, Job, ReadSettings, Size, StrPath
from tokenloom._stages import CustomStage, NativeStage, StageFunction

Stage = Literal[
    "licence",
    "normalize",
    "language",
    "length",
    "classify",
    "quality",
    "exact-dedup",
    "paragraph-dedup",
    "fuzzy-dedup",
    "pii",
    "safety",
    "decontaminate",
]
WARNINGS_SHOWN = 10


class Licence(TypedDict, total=False):
    allow: Sequence[str]
    deny: Sequence[str]
    deny_urls: Sequence[str]
    field: str
    keep_unknown: bool


class Normalize(TypedDict, total=False):
    form: str
    controls: bool
    mojibake: bool
    boilerplate: bool
    drop_lines: Sequence[str]


class Language(TypedDict, total=False):
    keep: Sequence[str]
    min_score: float


class Length(TypedDict, total=False):
    min_chars: int
    max_chars: int
    trim: bool


class Quality(TypedDict, total=False):
    presets: Sequence[StrPath]
    language: str
    rules: Sequence[str]
    skip: Sequence[str]
    #: By a rule's name, such as `few-words`, or `zh.few-words` for one preset.
    limits: Mapping[str, float]
    stop_words: Sequence[str]


class Classify(TypedDict, total=False):
    name: str
    model: StrPath
    labels: Sequence[str]
    min_score: float
    max_score: float
    language: bool


class ParagraphDedup(TypedDict, total=False):
    min_bytes: int
    lines: bool


class FuzzyDedup(TypedDict, total=False):
    threshold: float


class Pii(TypedDict, total=False):
    kinds: Sequence[str]


class Safety(TypedDict, total=False):
    words: Sequence[str]
    word_files: Sequence[StrPath]
    domains: Sequence[str]
    domain_files: Sequence[StrPath]
    min_hits: int
    min_share: float
    min_links: int


class Decontaminate(TypedDict, total=False):
    benchmarks: Sequence[StrPath]
    fields: Sequence[str]
    ngram: int
    min_share: float


class StageSettings(TypedDict, total=False):
    """Each stage's table of a config file."""

    licence: Licence
    normalize: Normalize
    language: Language
    length: Length
    quality: Quality
    paragraph_dedup: ParagraphDedup
    fuzzy_dedup: FuzzyDedup
    pii: Pii
    safety: Safety
    decontaminate: Decontaminate


class CurateSettings(ReadSettings, StageSettings, total=False):
    """The keys of a config file's `[curate]` table."""

    stages: Sequence[Stage | CustomStage | StageFunction]
    #: One classifier, or several by their names.
    classify: Classify | Mapping[str, Classify] | Sequence[Classify]
    #: Records are conversations or preference pairs, which keep their shape.
    chat: bool
    #: What finds a page's main text.
    extractor: Literal["trafilatura", "fast"]
    shard_size: Size
    memory_limit: Size


def curate(
    inputs: Data | None = None,
    out: StrPath | None = None,
    *,
    overwrite: bool = False,
    config: StrPath | None = None,
    **settings: Unpack[CurateSettings],
) -> dict[str, Any]:
    """Runs `stages` over `inputs` into the folder `out`, as `tokenloom curate` does, and returns its report.json.

    A stage is the name of one of ours, or a function on batches of records, as `CustomStage` describes.

    Interrupted and run again, it keeps the tasks that it had finished. With a dataset, a table or another Python
    object, or with a function that has no version, it starts anew each time.
    """
    job = job_of(inputs, out, config, settings)
    return report_of(_native.Curate(json.dumps(job), overwrite, _objects.for_native(job), functions_of(settings)).run())


def functions_of(settings: Mapping[str, Any]) -> list[NativeStage]:
    """The stages that are no names. A job has `custom` in the place of each."""
    return [NativeStage(stage) for stage in _stages_of(settings) if not isinstance(stage, str)]


def _stages_of(settings: Mapping[str, Any]) -> Sequence[Any]:
    stages = settings.get("stages") or []
    return stages if isinstance(stages, list | tuple) else [stages]


def job_of(inputs: Data | None, out: StrPath | None, config: StrPath | None, settings: Mapping[str, Any]) -> Job:
    _settings.check_keywords(settings, CurateSettings, "curate()")
    given = {**settings, "inputs": None if inputs is None else _settings.listed(inputs), "out": out}
    given = {key: value for key, value in given.items() if value is not None}
    if "stages" in given:
        given["stages"] = [stage if isinstance(stage, str) else "custom" for stage in _stages_of(given)]
    job: Job = json.loads(_native.resolve_curation(_settings.to_json(given), config))
    for key in [*StageSettings.__annotations__, "classify"]:
        if key in given and key.replace("_", "-") not in job["stages"]:
            raise ValueError(f"`{key}` sets up a stage that does not run; add it to `stages`")
    if not job["stages"]:
        advice = f"for web text, start with stages={_native.STARTER_STAGES}"
        if job["chat"]:
            advice = f"for conversations, start with stages={_native.CHAT_STARTER_STAGES}"
        _notes.warn(f"no stage was named, so documents are only read; {advice}")

    _settings.settle_inputs(job, given)
    job["out"] = job["out"] and _settings.absolute(job["out"])
    safety, decontaminate = job["safety"], job["decontaminate"]
    for paths in (safety["word_files"], safety["domain_files"], decontaminate["benchmarks"]):
        paths[:] = map(_settings.absolute, paths)
    for classifier in job["classify"]:
        classifier["model"] = classifier["model"] and _settings.absolute(classifier["model"])
    presets = job["quality"]["presets"]
    presets[:] = [_settings.absolute(preset) if {".", "/"} & set(preset) else preset for preset in presets]
    return job


def report_of(text: str) -> dict[str, Any]:
    report: dict[str, Any] = json.loads(text)
    for warning in report["warnings"][:WARNINGS_SHOWN]:
        _notes.warn(warning)
    return report
