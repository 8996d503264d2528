"""Tokenizers, stores and the command, beside tiktoken and the Rust program."""

import json
import os
import pickle
import signal
import subprocess
import sys

import numpy as np
import pytest
import tiktoken
import torch
from support import files, python, run, rust

from tokenloom import SAMPLE_TEXT, Loader, Store, Tokenizer, prepare, train_tokenizer
from tools.shell import RELEASE

COMMAND = [sys.executable, "-m", "tokenloom"]


def test_gpt2_is_tiktokens():
    ours, theirs, text = Tokenizer(), tiktoken.get_encoding("r50k_base"), f"{SAMPLE_TEXT}<|endoftext|>🙂"
    ids = ours.encode(text)
    assert ids == theirs.encode_ordinary(text)
    assert ours.encode(text, special="parse") == theirs.encode(text, allowed_special="all")
    assert (ours.vocab_size, ours.eos_id, ours.token_id("Hello")) == (theirs.n_vocab, theirs.eot_token, 15496)
    assert ours.decode(ids) == ours.decode(torch.tensor(ids)) == ours.decode(np.array(ids, np.uint16)) == text
    assert (ours.decode(ids[:-1]), ours.decode_bytes(ids[:-1])) == (
        theirs.decode(ids[:-1]),
        theirs.decode_bytes(ids[:-1]),
    )
    with pytest.raises(ValueError, match="part of a character"):
        ours.decode(ids[:-1], errors="strict")


def test_a_batch_of_texts_is_cut_and_padded():
    assert Tokenizer().encode_batch(["Hello, world", "Hello"], eos=True, max_length=3, padding="left") == {
        "input_ids": [[15496, 11, 50256], [50256, 15496, 50256]],
        "attention_mask": [[1, 1, 1], [0, 1, 1]],
        "position_ids": [[0, 1, 2], [0, 0, 1]],
        "cut_tokens": [1, 0],
    }


@pytest.mark.parametrize("stage", ["normalizer", "pre_tokenizer", "post_processor", "decoder"])
def test_a_damaged_stage_is_an_error_and_prints_nothing(stage, tmp_path, capfd):
    model = '{"type": "BPE", "vocab": {"a": 0}, "merges": []}'
    (path := tmp_path / "tokenizer.json").write_text(f'{{"model": {model}, "{stage}": {{"type": ,}}}}')
    with pytest.raises(ValueError, match="damaged"):
        Tokenizer(path)
    assert capfd.readouterr() == ("", "")


def test_a_tokenizer_keeps_its_settings_in_pickles_files_and_stores(corpus, tmp_path):
    own = Tokenizer("cl100k", special_tokens=["<|stop|>"], eos_token="<|stop|>")
    own.save(tmp_path / "saved")
    stored = prepare(corpus, tmp_path / "store", tokenizer=own).tokenizer
    for twin in (pickle.loads(pickle.dumps(own)), Tokenizer(tmp_path / "saved"), pickle.loads(pickle.dumps(stored))):
        assert twin.eos_id == own.special_tokens["<|stop|>"]
        assert Store.from_text("Some text", tokenizer=twin, eos=True)[0].tolist() == [
            *own.encode("Some text"),
            own.eos_id,
        ]
    with pytest.raises(ValueError, match="mean nothing"):
        Loader(tmp_path / "store", tokenizer="gpt2")


def test_prepare_writes_rusts_bytes_and_a_store_reads_them(corpus, tmp_path):
    rust("prepare", corpus, out=tmp_path / "rust", shard_size="4K")
    store = prepare(corpus, tmp_path / "python", shard_size="4K")
    assert files(tmp_path / "python") == files(tmp_path / "rust")
    with pytest.raises(ValueError, match="already holds a store"):
        prepare(corpus, tmp_path / "python")

    documents = [json.loads(line) for line in rust("encode", corpus, eos=True).splitlines()]
    assert [ids.tolist() for ids in store] == documents
    assert (len(store), store[-1].tolist()) == (len(documents), documents[-1])
    assert store.tokens(3, -2).tolist() == [id for ids in documents for id in ids][3:-2]
    assert len(store.split("train")) + len(Store(tmp_path / "rust", split="validation")) == len(store)

    store.verify()
    shard = tmp_path / "rust/00001.bin"
    shard.write_bytes(shard.read_bytes()[::-1])
    with pytest.raises(ValueError, match=r"00001\.bin"):
        Store(tmp_path / "rust").verify()


def test_importing_the_package_loads_no_heavy_module():
    assert python("import sys, tokenloom; print({'numpy', 'torch', 'ray'} & sys.modules.keys())") == "set()\n"


@pytest.mark.parametrize("arguments", [["encode", "--text", "你好"], ["--help"], ["batches", "missing.txt"], ["biuld"]])
def test_the_command_is_the_rust_program(arguments):
    ours, theirs = (subprocess.run([*p, *arguments], capture_output=True) for p in (COMMAND, [RELEASE / "tokenloom"]))
    assert (ours.returncode, ours.stdout, ours.stderr) == (theirs.returncode, theirs.stdout, theirs.stderr)


def test_the_command_hands_run_to_a_program_on_the_path_or_says_why_not():
    refused = subprocess.run([*COMMAND, "run"], capture_output=True, text=True, env=os.environ | {"PATH": ""})
    assert refused.returncode == 2
    assert "does not link" in refused.stderr
    summary = run(*COMMAND, "run", "--json", "--steps=1", "--dim=2", env=os.environ | {"PATH": str(RELEASE)})
    assert json.loads(summary)["batches"] == 1


def test_ctrl_c_ends_the_command():
    with subprocess.Popen([*COMMAND, "batches", "--steps", "1000000000"], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == -signal.SIGINT


def test_a_slow_tokenizer_is_told_of_once_wherever_it_encodes(corpus, tmp_path, recwarn):
    uses = [
        lambda words: words.encode("loom"),
        lambda words: words.encode_batch(["loom"]),
        lambda words: Store.from_text("loom", tokenizer=words),
        lambda words: Store(corpus, tokenizer=words),
        lambda words: Loader(corpus, tokenizer=words),
        lambda words: Loader(corpus, tokenizer=words, stream=True),
        lambda words: prepare(corpus, tmp_path / "store", tokenizer=words, overwrite=True),
    ]
    for number, use in enumerate(uses):
        words = train_tokenizer(corpus, tmp_path / f"words-{number}.json", algorithm="word", split_regex=r"\s")
        recwarn.clear()
        use(words), use(words)
        assert [f"{words.name} has no tuned encoder" in str(told.message) for told in recwarn] == [True]
