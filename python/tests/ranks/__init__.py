"""Programs that run as two real processes, with gloo on loopback, and write what each rank saw.

Importing the libraries takes far longer than the work, so each program runs many cases. Ranks meet through files,
since PyTorch's TCP store listens on every interface and asks DNS about its peers.
"""

import json
import multiprocessing
import multiprocessing.connection
import os
import sys
from pathlib import Path

from support import run

from tokenloom import Loader, Store

ROWS = 64
ENVIRONMENT = {
    "GLOO_SOCKET_IFNAME": "lo",
    "CUDA_VISIBLE_DEVICES": "",
    "OMP_NUM_THREADS": "1",
    "MASTER_ADDR": "127.0.0.1",
    "MASTER_PORT": "1",  # Nothing listens, and with it set, Lightning looks for no free port.
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


def launch(program, folder, *arguments):
    """Runs one of the programs, and returns what its two ranks found in each case."""
    tests = Path(__file__).parents[1]
    path = os.pathsep.join([str(tests), str(tests.parents[1]), os.environ.get("PYTHONPATH", "")])
    command = [sys.executable, "-m", f"ranks.{program}", *arguments]
    run(*command, cwd=folder, env=os.environ | ENVIRONMENT | {"PYTHONPATH": path})
    cases = {path.name.rpartition(".rank-")[0] for path in folder.glob("*.rank-0")}
    return {case: [json.loads((folder / f"{case}.rank-{rank}").read_text()) for rank in (0, 1)] for case in cases}


def record(case, rank, work):
    """Writes the result of `work`, or the text of its `ValueError`."""
    try:
        result = work()
    except ValueError as error:
        result = str(error)
    Path(f"{case}.rank-{rank}").write_text(json.dumps(result))


def fork_ranks(main):
    """Runs `main` in two processes that have torchrun's variables. If one fails, the other is stopped."""

    def rank(number):
        import torch.distributed

        os.environ.update(RANK=str(number), LOCAL_RANK=str(number), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
        torch.distributed.init_process_group("gloo", f"file://{Path.cwd()}/group", rank=number, world_size=2)
        main(number)
        torch.distributed.barrier()

    ranks = [multiprocessing.get_context("fork").Process(target=rank, args=[number]) for number in (0, 1)]
    for process in ranks:
        process.start()
    multiprocessing.connection.wait([process.sentinel for process in ranks])
    for process in ranks:
        process.join(10)
        process.kill()
    sys.exit(any(process.exitcode != 0 for process in ranks))


def numbered_loader(**settings):
    """Each row starts with its own number."""
    store = Store.from_documents([[row] * 4 for row in range(ROWS)])
    return Loader([store] * len(settings.get("weights", [1])), layout="padded", max_length=4, **settings)


def numbers(batch):
    inputs, _ = batch
    return inputs[:, 0].tolist()
