"""Each contender of the `bucket` job: how it writes rows, and how one of its machines reads them.

A machine loads its libraries, says so, waits for a line, and reads. Then it prints its times and its rows' numbers.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Iterable
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

#: A row has this many ids: a mark, its number as two digits, and text.
ROW, BASE = 1025, 50_000
SHARD_ROWS, BATCH, MACHINES = 1000, 32, 4

Open = Callable[[], Iterable[Any]]


def write(who: str, ids: Path, out: Path) -> None:
    rows = np.fromfile(ids, np.uint16).reshape(-1, ROW)
    if who == "litdata":
        from litdata.streaming import Cache, TokensLoader

        cache = Cache(str(out), chunk_size=SHARD_ROWS * ROW, item_loader=TokensLoader())
        for index, row in enumerate(rows):
            cache[index] = row
        cache.done()
        cache.merge()
    else:
        from streaming import MDSWriter

        with MDSWriter(out=str(out), columns={"ids": f"ndarray:uint16:{ROW}"}, size_limit=SHARD_ROWS * 2056) as writer:
            for row in rows:
                writer.write({"ids": row})


def _pair(rows: list[Any]) -> tuple[torch.Tensor, torch.Tensor]:
    ids = torch.from_numpy(np.stack(rows).astype(np.int64))
    return ids[:, :-1], ids[:, 1:]


def tokenloom(urls: list[str], cache: Path, cache_bytes: int, settings: dict[str, Any]) -> Open:
    from tokenloom import Loader

    def open_loader() -> Iterable[Any]:
        shape: dict[str, Any] = {"max_length": ROW - 1, "stride": ROW, "batch_size": BATCH, "order": "chunked"}
        return Loader(urls, cache_dir=cache, cache_size=cache_bytes, **shape, **settings)

    return open_loader


def litdata(urls: list[str], cache: Path, cache_bytes: int, settings: dict[str, Any]) -> Open:
    from litdata import StreamingDataLoader, StreamingDataset, TokensLoader
    from litdata.streaming import downloader

    downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True

    def open_loader() -> Any:
        options = {"item_loader": TokensLoader(block_size=ROW), "max_cache_size": cache_bytes, "shuffle": True}
        dataset = StreamingDataset(urls[0], cache_dir=str(cache), **options, **settings)
        return StreamingDataLoader(dataset, batch_size=BATCH, collate_fn=_pair)

    return open_loader


def streaming(urls: list[str], cache: Path, cache_bytes: int, settings: dict[str, Any]) -> Open:
    from streaming import StreamingDataset
    from streaming.base.shared import prefix

    # Machines would each have shared memory of their own, and here must not race for its names.
    prefix._each_prefix_int = lambda: count(os.getpid() * 10)
    rank = int(os.environ["RANK"])
    torch.distributed.init_process_group("gloo", f"file://{cache.parent}/group", world_size=MACHINES, rank=rank)

    def open_loader() -> Iterable[Any]:
        options = {"cache_limit": cache_bytes, "shuffle": True, "batch_size": BATCH, "num_canonical_nodes": MACHINES}
        dataset = StreamingDataset(remote=urls[0], local=str(cache), **options, **settings)
        return torch.utils.data.DataLoader(dataset, BATCH, collate_fn=lambda rows: _pair([row["ids"] for row in rows]))

    return open_loader


def read(who: str, urls: list[str], cache: str, cache_bytes: int, steps: int | None, settings: dict[str, Any]) -> None:
    torch.set_num_threads(1)
    contenders = {"tokenloom": tokenloom, "litdata": litdata, "streaming": streaming}
    open_loader = contenders[who](urls, Path(cache), cache_bytes, settings)
    print("ready", flush=True)
    sys.stdin.readline()
    start, first, digits = time.perf_counter(), None, []
    for inputs, _ in islice(open_loader(), steps):
        first = first or time.perf_counter() - start
        digits.append(inputs.numpy()[:, 1:3].copy())
    report = {"seconds": time.perf_counter() - start, "first": first}
    print(json.dumps(report | {"batches": [(own @ [BASE, 1]).tolist() for own in digits]}), flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "write":
        write(sys.argv[2], Path(sys.argv[3]), Path(sys.argv[4]))
    else:
        read(**json.loads(sys.argv[2]))
