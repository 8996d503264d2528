"""The loader among threads, signals, forks, pickles and a DataLoader's workers."""

import copy
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
from itertools import islice

import pytest
from support import pairs, python, write_corpus
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from tokenloom import SAMPLE_TEXT, Loader, Store, create_dataloader, prepare

PACKED = {"layout": "packed", "max_length": 64, "batch_size": 8}
pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:'set_vital' is deprecated")


@pytest.fixture(scope="module")
def epochs(corpus):
    loader = Loader(corpus, **PACKED)
    return [pairs(loader) for _ in range(4)]


def wrapped(loader, workers, kind=DataLoader, **options):
    return kind(loader, batch_size=None, num_workers=workers, timeout=120 if workers else 0, **options)


@pytest.mark.parametrize(
    ("workers", "options"),
    [
        (0, {}),
        (3, {}),
        (2, {"persistent_workers": True}),
        (2, {"persistent_workers": True, "multiprocessing_context": "spawn"}),
    ],
)
def test_a_dataloader_gives_each_batch_once_and_each_epoch_in_turn(corpus, epochs, workers, options):
    loader = Loader(corpus, **PACKED)
    outer = wrapped(loader, workers, **options)
    assert len(outer) == len(epochs[0])
    assert [pairs(outer), pairs(islice(outer, 1)), pairs(outer), pairs(loader)] == [
        epochs[0],
        epochs[1][:1],
        *epochs[2:],
    ]
    loader.set_epoch(1)
    state = list(islice(outer, 3))[-1].state
    loader.load_state_dict(state)
    assert [pairs(outer), pairs(outer)] == [epochs[1][3:], epochs[2]]


def test_a_dataloader_shares_out_a_stream_a_mixture_and_a_drawn_order(corpus):
    stream = Loader(corpus, stream=True, **PACKED)
    assert pairs(wrapped(stream, 2)) == pairs(stream)
    mixture = Loader([corpus, corpus], weights=[1, 2], **PACKED)
    assert pairs(islice(wrapped(mixture, 2), 20)) == pairs(
        islice(Loader([corpus, corpus], weights=[1, 2], **PACKED), 20)
    )

    def rows(batches):
        return [row for inputs, _ in batches for row in inputs.tolist()]

    drawn = wrapped(create_dataloader(SAMPLE_TEXT, 8, 16, 16), 2)
    first, second = rows(drawn), rows(drawn)
    assert first != second
    assert sorted(first) == sorted(second) == sorted(rows(create_dataloader(SAMPLE_TEXT, 8, 16, 16)))


@pytest.mark.parametrize("workers", [0, 2])
def test_torchdata_saves_and_resumes_it(corpus, epochs, workers):
    outer, saved = wrapped(Loader(corpus, **PACKED), workers, StatefulDataLoader), []
    list(outer)
    for _ in outer:
        saved.append(copy.deepcopy(outer.state_dict()))
    saved.append(outer.state_dict())
    for step in (1, 2, len(saved) - 2, len(saved) - 1, len(saved)):
        resumed = wrapped(Loader(corpus, **PACKED), workers, StatefulDataLoader)
        resumed.load_state_dict(saved[step - 1])
        expected = epochs[2:] if step == len(saved) else [epochs[1][step:], epochs[2]]
        assert [pairs(resumed), pairs(resumed)] == expected


def test_after_a_fork_both_sides_go_on_and_neither_disturbs_the_other(corpus):
    settings = {"max_length": 32, "stride": 1, "batch_size": 2, "workers": 2, "tensors": "numpy"}
    expected, loader, stream = (
        Loader(corpus, **settings),
        Loader(corpus, **settings),
        Loader(corpus, stream=True, **settings),
    )
    expected = [pairs(expected)[1:], pairs(expected)]
    next(batches := iter(loader))
    next(streamed := iter(stream))

    def child():
        assert [pairs(batches), pairs(loader)] == expected
        with pytest.raises(RuntimeError, match="after a fork"):
            next(streamed)
        assert len(pairs(stream)) == len(loader)

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(120)
    assert process.exitcode == 0
    assert [pairs(batches), pairs(loader)] == expected
    assert len(pairs(streamed)) == len(loader) - 1


def test_a_pickle_goes_on_where_the_loader_would_in_any_folder(corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = prepare(corpus, "store")
    inputs = [corpus, "store", store.split("train"), Store.from_text(SAMPLE_TEXT), Store.from_documents(store)]
    loaders = [Loader(source, **PACKED) for source in inputs] + [create_dataloader(SAMPLE_TEXT, 2, seed=1)]
    monkeypatch.chdir("/")
    for loader in loaders:
        next(iter(loader))
        twin = pickle.loads(pickle.dumps(loader))
        assert twin.state_dict() == loader.state_dict()
        assert pairs(twin) == pairs(loader)
        next(iter(loader))
        loader.load_state_dict(loader.state_dict())
        assert pairs(copy.deepcopy(loader)) == pairs(loader)


FED_BY_A_THREAD = """
import os, pickle, sys, threading, tokenloom
pipe, text = sys.argv[1], open(sys.argv[2]).read()
def feed():
    with open(pipe, "w") as out:
        for _ in range(200):
            out.write(text)
for stream in (False, True):
    threading.Thread(target=feed).start()
    loader = tokenloom.Loader(pipe, tensors="numpy", stream=stream, input_format="jsonl")
    print(sum(1 for _ in loader))
try:
    pickle.dumps(loader)
except TypeError as error:
    print(error)
"""


def test_other_threads_run_while_it_waits(corpus, tmp_path):
    """The input comes from a Python thread, so a wait that held the GIL would never end."""
    os.mkfifo(tmp_path / "pipe")
    stored, streamed, refusal = python(FED_BY_A_THREAD, tmp_path / "pipe", corpus, timeout=120).splitlines()
    assert int(stored) == int(streamed) > 1000
    assert "pipe cannot be pickled" in refusal


INTERRUPTED = """
import sys, tokenloom
try:
    {call}
except KeyboardInterrupt:
    print("interrupted", tokenloom.Tokenizer().encode("Hello"))
"""


@pytest.mark.parametrize(
    "call",
    [
        "tokenloom.Loader('-', tensors='numpy')",
        "list(tokenloom.Loader('-', tensors='numpy', stream=True))",
        "tokenloom.prepare('-', sys.argv[1])",
    ],
)
def test_ctrl_c_ends_a_wait_that_would_last_for_ever(corpus, tmp_path, call):
    command = [sys.executable, "-c", INTERRUPTED.format(call=call), tmp_path / "out"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        # More than a pipe holds, so once it is written the call has begun. The pipe stays open.
        process.stdin.write(corpus.read_bytes() * 100)
        process.stdin.flush()
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
        assert process.stdout.read() == b"interrupted [15496]\n"


STOPPED_MIDWAY = """
import os, pathlib, signal, sys, threading, time, tokenloom
corpus, out = sys.argv[1], pathlib.Path(sys.argv[2])
def interrupt():
    while not any(out.glob("*/*.bin")):
        time.sleep(0.001)
    os.kill(os.getpid(), signal.SIGINT)
threading.Thread(target=interrupt).start()
try:
    tokenloom.prepare([corpus] * 2000, out, shard_size="1M", workers=1)
except KeyboardInterrupt:
    while len(os.listdir("/proc/self/task")) > 1:
        time.sleep(0.01)
    print(len(list(out.glob("**/*.bin"))))
"""


def test_ctrl_c_stops_the_work_too(tmp_path):
    corpus = write_corpus(tmp_path / "corpus.jsonl", documents=10, most_words=20_000)
    assert 0 < int(python(STOPPED_MIDWAY, corpus, tmp_path / "out")) < 500
    with pytest.raises(ValueError, match="unfinished"):
        Store(tmp_path / "out")
