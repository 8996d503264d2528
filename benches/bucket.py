"""Training from a bucket: four machines, each with a cache of a tenth of the store, beside litdata and Streaming."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benches import s3, stores
from benches.bucket_sides import BASE, BATCH, MACHINES, ROW, SHARD_ROWS
from benches.measure import BenchError, Sample, race, run
from benches.report import Figure, duration, number, speedup
from benches.workbench import Workbench
from tools import packages

SHARDS, MARK = 200, 50_256
#: Each contender may hold 16 of the 20 shards that fit a machine's cache.
SETTINGS: dict[str, dict[str, Any]] = {
    "tokenloom": {"shuffle_window": 8},
    "litdata": {"max_pre_download": 16},
    "streaming": {"shuffle_block_size": 16 * SHARD_ROWS},
}
PATIENCE_SECONDS = 600
SIDES = ("-P", "-m", "benches.bucket_sides")


@dataclass
class Contender:
    who: str
    python: Path
    urls: list[str]
    store_bytes: int


def _peers_python() -> Path:
    """An environment with the peers, which sees this one's PyTorch."""
    packages.install(venv="streaming")
    site = run([packages.python("streaming"), "-c", "import sysconfig; print(sysconfig.get_path('purelib'))"])
    (Path(site["stdout"].strip()) / "shared.pth").write_text(sysconfig.get_path("purelib"))
    packages.install("streaming", venv="streaming")
    return packages.python("streaming")


def _write_rows(bench: Workbench, path: Path, numbers: range) -> Path:
    text = stores.read_ids(bench.store(bench.corpora[0]))
    rows = np.resize(text[text != MARK], (len(numbers), ROW))
    rows[:, 0] = MARK
    rows[:, 1], rows[:, 2] = np.divmod(numbers, BASE)
    rows.tofile(path)
    return path


def _upload(bench: Workbench, server: s3.Server, who: str, *files: Path) -> Contender:
    contender = Contender(who, Path(sys.executable) if who == "tokenloom" else _peers_python(), [], 0)
    for ids in files:
        out = bench.scratch / f"{ids.stem}-{who}"
        ours = [bench.tokenloom, "import", ids, "--out", out, f"--split-before={MARK}", "--dtype=uint16"]
        peer = [contender.python, *SIDES, "write", who, ids, out]
        run([*ours, f"--shard-size={SHARD_ROWS * ROW * 2}"] if who == "tokenloom" else peer)
        contender.urls.append(server.upload(out))
        contender.store_bytes += sum(file.stat().st_size for file in out.iterdir())
        shutil.rmtree(out)
    return contender


def _read(bench: Workbench, server: s3.Server, contender: Contender, steps: int | None = None, **more: Any) -> Sample:
    """All machines at once, with empty caches. Their clocks start together, once every one has loaded."""
    with ExitStack() as stack:
        folder, machines = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=bench.scratch))), []
        log = stack.enter_context((folder / "log").open("w"))
        for rank in map(str, range(MACHINES)):
            job: dict[str, Any] = {
                "who": contender.who,
                "urls": contender.urls,
                "cache": str(folder / rank),
                "steps": steps,
            }
            job |= {"cache_bytes": contender.store_bytes // 10, "settings": SETTINGS[contender.who] | more}
            place = {"RANK": rank, "GLOBAL_RANK": rank, "WORLD_SIZE": str(MACHINES), "NNODES": str(MACHINES)}
            place |= {"LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1", "GLOO_SOCKET_IFNAME": "lo"}
            machine = subprocess.Popen(
                [contender.python, *SIDES, "read", json.dumps(job)],
                env=server.environment() | place,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
            machines.append(stack.enter_context(machine))
            stack.callback(machine.kill)
            # If one fails, the others may wait for it for ever.
            (timer := threading.Timer(PATIENCE_SECONDS, machine.kill)).start()
            stack.callback(timer.cancel)

        def hear(start: str) -> list[str]:
            lines = [next((line for line in own.stdout or [] if line.startswith(start)), "") for own in machines]
            if not all(lines):
                raise BenchError(f"{contender.who} failed:\n{(folder / 'log').read_text()[-2000:]}")
            return lines

        hear("ready")
        server.replies.clear()
        for machine in machines:
            print(file=machine.stdin, flush=True)
        reports = [json.loads(line) for line in hear("{")]
    batches = [report["batches"] for report in reports]
    shards = [{row // SHARD_ROWS for batch in step for row in batch} for step in zip(*batches, strict=False)]
    return {
        "seconds": max(report["seconds"] for report in reports),
        "first": max(report["first"] for report in reports),
        "downloaded": sum(server.replies) / contender.store_bytes,
        "rows": len({row for machine in batches for batch in machine for row in batch}),
        "shards": float(np.mean([len(step) for step in shards])),
    }


def bucket(bench: Workbench) -> Iterator[Figure]:
    rows = SHARDS * SHARD_ROWS
    with s3.serving() as server:
        ids = _write_rows(bench, bench.scratch / "rows.bin", range(rows))
        contenders = {who: _upload(bench, server, who, ids) for who in SETTINGS}
        results = race({who: partial(_read, bench, server, own) for who, own in contenders.items()}, bench.rounds)
        ours, *peers = results
        if ours["rows"] != rows or any(peer["rows"] < 0.99 * rows for peer in peers):
            raise BenchError(f"of {rows} rows, an epoch had {[series['rows'] for series in results]}")

        def beside(key: str) -> str:
            return ", ".join(f"{peer.name} {number(peer[key])}" for peer in peers)

        yield speedup("an epoch from a bucket", 2, *results)
        yield Figure("bytes downloaded, over the store's", ours["downloaded"], "x", "≤", 1.25, beside("downloaded"), [])
        most = max(peer["shards"] for peer in peers)
        yield Figure(
            f"shards among a step's {MACHINES * BATCH} rows", ours["shards"], "", "≥", most, beside("shards"), []
        )
        yield Figure("the first batch, cold", ours["first"], " s", "<", 3, beside("first"), [])

        state, job = bench.scratch / "bucket.json", [f"--max-length={ROW - 1}", f"--stride={ROW}", "--order=chunked"]
        job += [f"--shuffle-window={SETTINGS['tokenloom']['shuffle_window']}", f"--batch-size={BATCH}"]
        job += [f"--skip-steps=0-{rows // BATCH // 2}", "--steps=1", f"--save-state={state}"]
        command = [bench.tokenloom, "batches", *contenders["tokenloom"].urls, *job, f"--cache-dir={bench.scratch}/once"]
        subprocess.run([str(word) for word in command], env=server.environment(), stdout=subprocess.DEVNULL, check=True)
        resumed = partial(_read, bench, server, contenders["tokenloom"], 1, resume=os.fspath(state))
        (series,) = race({"resumed": resumed}, bench.rounds)
        yield Figure("the first batch, resumed with an empty cache", series["first"], " s", "<", 3, "", [series])

        parts = range(rows * 3 // 4), range(rows * 3 // 4, rows)
        files = [_write_rows(bench, bench.scratch / f"part{own.start}.bin", own) for own in parts]
        mixture = _upload(bench, server, "tokenloom", *files)
        mixed = partial(_read, bench, server, mixture, rows // BATCH // MACHINES, weights=[3, 1], shuffle_window=3)
        (series,) = race({"a mixture": mixed}, bench.rounds)
        detail = f"{duration(series['seconds'])}, the first batch in {duration(series['first'])}"
        yield Figure(
            "bytes downloaded for one pass over a mixture", series["downloaded"], "x", "≤", None, detail, [series]
        )
    for file in (ids, *files):
        file.unlink()
