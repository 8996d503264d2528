"""Writing a store."""

import json
from collections.abc import Mapping
from typing import Any, Unpack

from tokenloom import _native, _notes, _objects, _settings
from tokenloom._settings import Data, Job, PrepareSettings, StrPath
from tokenloom._store import Store


def prepare(
    inputs: Data | None = None,
    out: StrPath | None = None,
    *,
    overwrite: bool = False,
    config: StrPath | None = None,
    **settings: Unpack[PrepareSettings],
) -> Store:
    """Tokenizes `inputs` into a store in the folder `out`, as `tokenloom prepare` does, and opens it.

    Interrupted and run again, it keeps the tasks that it had finished. A dataset, a table or another Python
    object is read anew each time.
    """
    job = job_of(inputs, out, config, settings)
    _native.Prepare(json.dumps(job), overwrite, _objects.for_native(job)).run()
    return store_of(job)


def job_of(inputs: Data | None, out: StrPath | None, config: StrPath | None, settings: Mapping[str, Any]) -> Job:
    _settings.check_keywords(settings, PrepareSettings, "prepare()")
    job = _settings.require_inputs(_settings.resolve(inputs, {**settings, "out": out}, config))
    _notes.of_chat_format(job)
    if job["tokenizer"]:
        _notes.of_tokenizer(_native.Tokenizer(json.dumps(job)))
    return job


def store_of(job: Job) -> Store:
    store = Store(job["out"])
    _notes.of_reading(store.info["read"])
    return store
