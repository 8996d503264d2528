"""`prepare` and `curate` on a Ray cluster, with the same bytes as in one process.

The caller and every node must see the inputs and the output folder under the same paths or URLs. Only settings
travel through Ray, which schedules the shares of each phase and runs one again if its worker dies.
"""

import json
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Unpack

import ray

from tokenloom import _curate, _native, _objects, _prepare
from tokenloom._curate import CurateSettings
from tokenloom._settings import Inputs, Job, PrepareSettings, StrPath
from tokenloom._store import Store

__all__ = ["curate", "prepare"]

#: Each share lists the inputs again, so there are only enough of them to even out the nodes.
SHARES_A_SLOT = 4
#: Enough to make a cluster that scales by itself grow.
LEAST_SHARES = 64
#: The file that each kind of job writes last.
LAST_FILES = {"Prepare": "manifest.json", "Curate": "report.json"}


def prepare(
    inputs: Inputs | None = None,
    out: StrPath | None = None,
    *,
    overwrite: bool = False,
    config: StrPath | None = None,
    shares: int | None = None,
    options: Mapping[str, Any] | None = None,
    **settings: Unpack[PrepareSettings],
) -> Store:
    """`tokenloom.prepare` on the cluster that `ray.init` connected to.

    Args:
        shares: the most Ray tasks in a phase. By default it is four for each that can run at once, and at least 64.
        options: Ray's options for each, such as `memory` or `max_retries`.
        settings: those of `tokenloom.prepare`. `workers` is the threads and CPUs of each Ray task, by default 1.
    """
    job = _prepare.job_of(inputs, out, config, settings)
    _run_shares("Prepare", job, overwrite, shares, options).commit()
    return _prepare.store_of(job)


def curate(
    inputs: Inputs | None = None,
    out: StrPath | None = None,
    *,
    overwrite: bool = False,
    config: StrPath | None = None,
    shares: int | None = None,
    options: Mapping[str, Any] | None = None,
    **settings: Unpack[CurateSettings],
) -> dict[str, Any]:
    """`tokenloom.curate` on the cluster, with copies found across all inputs. It shares its work as `prepare` does.

    `memory_limit` holds for each Ray task. A function among the stages needs a version, and goes to each node by Ray's
    pickling.
    """
    job = _curate.job_of(inputs, out, config, settings)
    native = _run_shares("Curate", job, overwrite, shares, options, {}, _curate.functions_of(settings))
    return _curate.report_of(native.commit())


def _run_shares(
    kind: str, job: Job, overwrite: bool, shares: int | None, options: Mapping[str, Any] | None, *more: Any
) -> Any:
    """Runs every task of the native job named `kind`, which also takes `more`. Returns that job, ready to commit."""
    if not ray.is_initialized():
        raise RuntimeError("there is no connection to Ray; call ray.init() first")
    if _objects.of_job(job):
        raise TypeError("a Python object cannot be shared among nodes; save it to files, or use tokenloom.prepare")
    cpus = job["workers"] or 1
    if shares is None:
        shares = max(LEAST_SHARES, SHARES_A_SLOT * int(ray.cluster_resources().get("CPU", 0)) // cpus)
    if shares < 1:
        raise ValueError(f"`shares` is {shares}, and must be at least 1")
    job = job | {"workers": cpus}
    remote = ray.remote(_run_share).options(
        **{"num_cpus": cpus, "name": f"tokenloom.{kind.lower()}", **(options or {})}
    )

    native = getattr(_native, kind)(json.dumps(job), overwrite, *more)
    if not overwrite and job["out"] and _native.is_file(f"{job['out']}/{LAST_FILES[kind]}"):
        native.run()  # It refuses an earlier result, which shares would take for their own.
    for phase, tasks in enumerate(native.plan()):
        count = min(tasks, shares)
        running = [
            remote.remote(_native.VERSION, kind, job, overwrite, (phase, index, count), *more) for index in range(count)
        ]
        try:
            ray.get(running)
        except BaseException as error:
            for reference in running:
                ray.cancel(reference)
            if isinstance(error, ray.exceptions.RayTaskError):
                raise error.cause from None
            raise
    return native


def _run_share(version: str, kind: str, job: Job, overwrite: bool, share: tuple[int, int, int], *more: Any) -> None:
    node = socket.gethostname()
    if version != _native.VERSION:
        raise RuntimeError(f"{node} has tokenloom {_native.VERSION}, and the caller has {version}; install the same")
    if not (_native.is_url(job["out"]) or Path(job["out"]).is_dir()):
        raise FileNotFoundError(
            f"{node} does not see {job['out']}; write to a bucket, or a folder that every node shares"
        )
    getattr(_native, kind)(json.dumps(job), overwrite, *more).run_share(*share)
