"""The DDP example under real torchrun, with gloo on loopback."""

import json
import os
import sys
from collections import defaultdict

import pytest
from support import EXAMPLES, WORDS, run, write_records

from tokenloom import Loader, Tokenizer, prepare

LENGTH, ROWS_A_STEP, EPOCHS = 24, 4, 2
ENVIRONMENT = {
    "GLOO_SOCKET_IFNAME": "lo",
    "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "OMP_NUM_THREADS": "1",
}


def torchrun(store, folder, ranks, *flags):
    """Returns each step's loss, and the rows that each rank saw at each step."""
    # They meet through files, since PyTorch's TCP store listens on every interface and asks DNS about its peers.
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--local-addr=127.0.0.1"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={folder}.agents"]
    job = [store, f"--batch-size={ROWS_A_STEP // ranks}", f"--max-length={LENGTH}", f"--epochs={EPOCHS}", *flags]
    job += [f"--trace={folder}", f"--init-method=file://{folder}.ranks"]
    output = run(*launcher, EXAMPLES / "train_ddp.py", *job, env=os.environ | ENVIRONMENT)

    seen = defaultdict(list)
    for rank in range(ranks):
        for line in map(json.loads, (folder / f"rank-{rank}.jsonl").read_text().splitlines()):
            seen[line["epoch"], line["step"]].append([tuple(row) for row in line["rows"]])
    return [json.loads(line)["loss"] for line in output.splitlines()], seen


def together(seen):
    return {step: sorted(row for rows in ranks for row in rows) for step, ranks in seen.items()}


def test_two_ranks_share_each_epoch_and_one_rank_takes_over(tmp_path):
    # Documents of one token a word, which with their EOS fill 13 rows. So the second rank has none in the last step.
    words = [word for word in dict.fromkeys(WORDS) if len(Tokenizer().encode(f" {word}")) == 1]
    texts = ("".join(f" {word}" for word in words[start : start + 12]) for start in range(LENGTH))
    store = tmp_path / "store"
    prepare(write_records(tmp_path / "few.jsonl", ({"text": text} for text in texts)), store)
    rows = sorted(tuple(x[0].tolist()) for x, _ in Loader(store, layout="packed", max_length=LENGTH, batch_size=1))
    assert len(set(rows)) == len(rows) == 13
    steps = 4

    losses, seen = torchrun(store, tmp_path / "unbroken", 2)
    assert len(losses) == len(seen) == EPOCHS * steps
    assert all(len(ranks) == 2 for ranks in seen.values())
    for epoch in range(EPOCHS):
        assert sorted(row for key, step in together(seen).items() if key[0] == epoch for row in step) == rows

    checkpoint = f"--checkpoint={tmp_path / 'run.pt'}"
    before, seen_before = torchrun(store, tmp_path / "stopped", 2, checkpoint, "--steps=2")
    after, seen_after = torchrun(store, tmp_path / "resumed", 1, checkpoint)
    assert together(seen_before | seen_after) == together(seen)
    assert before + after == pytest.approx(losses, rel=1e-4)
