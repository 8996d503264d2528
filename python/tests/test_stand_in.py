"""`device="cuda:1"` in the real wheel and the real PyTorch, on the stand-in for the CUDA runtime in `gpu/stand_in`."""

import json
import os
import sys
from pathlib import Path

import pytest
import torch
from support import python, run, rust, write_corpus

from tools.shell import RELEASE, ROOT

#: So many operations that a stream runs none until it is waited for.
STALLED = 1_000_000
STEPS = """
import sys, itertools, tokenloom, tokenloom.hf
store, steps, rows, length = sys.argv[1], *map(int, sys.argv[2:])
loader = tokenloom.Loader(store, layout="packed", batch_size=rows, max_length=length, workers=8, device="cuda:1")
for batch in itertools.islice(itertools.chain.from_iterable(itertools.repeat(loader)), steps):
    assert tokenloom.hf.model_arguments(batch)["labels"].device.index == 1
"""


@pytest.fixture(scope="module")
def libraries():
    libtorch, folder = Path(torch.__file__).parent, RELEASE.parent / "tmp/stand-in"
    if not (libtorch.parent / "nvidia/cu13/include").exists():
        pytest.skip("the stand-in needs PyTorch's wheel for CUDA 13")
    run("make", "-C", ROOT / "gpu/stand_in", f"OUT={folder}", f"LIBTORCH={libtorch}")
    return folder


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stand-in")
    rust("prepare", write_corpus(folder / "corpus.jsonl", documents=2000, most_words=300), out=folder / "store")
    return folder / "store"


@pytest.fixture
def environment(libraries, tmp_path):
    def make(without=None, **settings):
        names = [f"without_{without}.so"] * bool(without) + ["libcuda.so.1"]
        variables = {f"STAND_IN_{key.upper()}": str(value) for key, value in settings.items()}
        variables["STAND_IN_REPORT"] = str(tmp_path / "report")
        return os.environ | variables | {"LD_PRELOAD": ":".join(str(libraries / name) for name in names)}

    return make


@pytest.fixture
def count(environment, tmp_path):
    """Runs a program on `cuda:1`, which must leave GPU 0 alone, and returns what the stand-in counted."""

    def counted(source, *arguments, **settings):
        (tmp_path / "report").unlink(missing_ok=True)
        python(source, *arguments, env=environment(**settings))
        counts = json.loads((tmp_path / "report").read_text())
        assert counts["contexts"] == [False, True]
        return counts

    return counted


def test_pairs_are_summed_with_no_synchronization(count):
    source = """
import sys, tokenloom
pairs, template = sys.argv[1:]
for batch in tokenloom.Loader(pairs, chat=True, pairs=True, chat_template=template, batch_size=1, device="cuda:1"):
    assert [side.shape for side in batch.sum_pairs(batch.inputs.float())] == [(1,), (1,)]
"""
    counts = count(source, ROOT / "configs/pairs.jsonl", ROOT / "configs/chat.jinja")
    assert counts["copies_to_device"] == 2 * 4
    assert [counts[name] for name in ("synchronizations", "copies_to_host", "pageable_copies")] == [0, 0, 0]


def test_a_batch_takes_one_pinned_copy_on_a_side_stream_and_no_synchronization(count, store):
    counts = count(STEPS, store, 300, 4, 256)
    assert 300 <= counts["side_stream_copies"] == counts["copies_to_device"] <= 330
    assert counts["pinned_allocations"] <= 64
    assert [counts[name] for name in ("synchronizations", "event_waits", "copies_to_host", "pageable_copies")] == [
        0
    ] * 4


def test_behind_a_stalled_gpu_the_host_leads_by_32_batches_in_bounded_memory(count, store):
    counts = count(STEPS, store, 300, 32, 512, default_stream_lag=STALLED, side_stream_lag=STALLED)
    assert counts["event_waits"] == 300 - 32
    # The manual's bounds. A block of 36 bytes a slot is rounded up to a mebibyte when it is pinned.
    assert counts["peak_pinned_bytes"] <= (8 * 2 + 40) << 20
    assert counts["peak_device_bytes"] <= 36 << 20


@pytest.mark.parametrize(
    ("safeguard", "batches", "default_stream_lag", "side_stream_lag"),
    [
        ("event", "drop", 0, STALLED),
        ("event", "late-copies", 0, STALLED),
        ("record_stream", "drop", 200, 0),
        ("event_query", "keep", 200, STALLED),
    ],
)
def test_batches_are_right_in_each_race_and_wrong_without_its_safeguard(
    environment, store, safeguard, batches, default_stream_lag, side_stream_lag
):
    command = [sys.executable, ROOT / "gpu/feed_check.py", "race", store, "cuda:1", batches]
    lags = {"default_stream_lag": default_stream_lag, "side_stream_lag": side_stream_lag}
    right, wrong = (json.loads(run(*command, env=environment(without, **lags))) for without in (None, safeguard))
    assert (right["batches"], right["wrong"]) == (100, 0)
    assert right["median_lead"] >= 4 or default_stream_lag == 0
    assert wrong["wrong"] >= 50


@pytest.mark.parametrize("limit", ["pinned_bytes", "device_bytes"])
def test_running_out_of_memory_is_an_ordinary_error(environment, store, limit):
    source = f"try:\n    exec({STEPS!r})\nexcept RuntimeError as error:\n    print(error)"
    variables = environment(default_stream_lag=STALLED, **{limit: 10_000_000})
    assert "out of memory" in python(source, store, 300, 32, 1024, env=variables)


def test_fed_batches_are_the_cpus_and_can_be_used_as_those_can(count, corpus, tmp_path):
    source = """
import io, os, pickle, sys, pytest, torch, tokenloom
from tokenloom import Loader
from tokenloom.hf import model_arguments

corpus, bad = sys.argv[1:]
NAMES = ("inputs", "targets", "position_ids", "segment_ids", "cu_seqlens")

def plain(batch):
    tensors = [getattr(batch, name) for name in NAMES]
    values = [tensor if tensor is None else (tensor.dtype, tensor.tolist()) for tensor in tensors]
    return values, batch.state, batch.max_seqlen, batch.loss_tokens

for settings in [
    {"workers": 0},
    {"layout": "packed", "workers": 3, "prefetch": 1},
    {"layout": "packed", "batch_size": 999},
    {"layout": "padded", "max_tokens": 70},
    {"layout": "packed", "stream": True, "workers": 2},
]:
    fed, host = (Loader(corpus, max_length=23, device=device, **settings) for device in ("cuda:1", None))
    for _ in range(2):
        batches = list(fed)
        assert batches[0].inputs.device == torch.device("cuda:1")
        assert list(map(plain, batches)) == list(map(plain, host)), settings

# A state is that of the last batch taken, and a fork in the middle of a pass loses nothing.
fed, host = (Loader(corpus, layout="packed", max_length=8, workers=2, device=device) for device in ("cuda:1", None))
for batch, twin in zip(fed, host, strict=True):
    assert (plain(batch), fed.state_dict()) == (plain(twin), host.state_dict())
    if batch.state["position"] % 100 == 0:
        os.waitpid(os.fork() or os._exit(0), 0)
assert plain(next(iter(pickle.loads(pickle.dumps(fed))))) == plain(next(iter(host)))

torch.save([getattr(batch, name) for name in NAMES], io.BytesIO())
embedded = torch.nn.Embedding(50257, 2).to("cuda:1")(batch.inputs)
batch.targets.fill_(-100)
embedded.sum().backward()
assert model_arguments(batch, mask=torch.bfloat16)["attention_mask"].is_cuda
assert next(iter(tokenloom.create_dataloader(tokenloom.SAMPLE_TEXT, device="cuda:1")))[0].is_cuda

def until_it_fails(device):
    seen = []
    with pytest.raises(ValueError, match="bad JSON"):
        seen.extend(map(plain, Loader(bad, stream=True, max_length=1024, device=device)))
    return seen

assert until_it_fails("cuda:1") == until_it_fails(None) != []
"""
    bad = write_corpus(tmp_path / "bad.jsonl", documents=9000)
    bad.write_text(bad.read_text() + '{"text": oops}\n')
    assert count(source, corpus, bad)["side_stream_copies"] > 100
