"""Writing a store."""

import json
from collections.abc import Mapping
from typing import Any, Unpack

from tokenloom import _native, _notes, _settings
from tokenloom._settings import Inputs, Job, PrepareSettings, StrPath
from tokenloom._store import Store


def prepare(
    inputs: Inputs | None = None,
    out: StrPath | None = None,
    *,
    overwrite: bool = False,
    config: StrPath | None = None,
    **settings: Unpack[PrepareSettings],
) -> Store:
    """Tokenizes `inputs` into a store in the folder `out`, as `tokenloom prepare` does, and opens it.

    Interrupted and run again, it keeps the tasks that it had finished.
    """
    job = job_of(inputs, out, config, settings)
    _native.Prepare(json.dumps(job), overwrite).run()
    return store_of(job)


def job_of(inputs: Inputs | None, out: StrPath | None, config: StrPath | None, settings: Mapping[str, Any]) -> Job:
    _settings.check_keywords(settings, PrepareSettings, "prepare()")
    job = _settings.require_inputs(_settings.resolve(inputs, {**settings, "out": out}, config))
    _notes.of_chat_format(job)
    return job


def store_of(job: Job) -> Store:
    store = Store(job["out"])
    _notes.of_reading(store.info["read"])
    return store
