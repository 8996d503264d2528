"""Bad input raises an ordinary exception with the library's message."""

import errno
import pickle

import pytest
from support import write_records

from tokenloom import SAMPLE_TEXT, Loader, Store, Tokenizer, create_dataloader, prepare


@pytest.mark.parametrize(
    ("settings", "error", "words"),
    [
        ({"batchsize": 2}, TypeError, "`batchsize`; did you mean `batch_size`"),
        ({"layout": "pakced"}, ValueError, "in `layout`.*did you mean `packed`"),
        ({"batch_size": 0}, ValueError, "batch_size is 0"),
        ({"batch_size": -1}, ValueError, "in `batch_size`.*whole number"),
        ({"max_length": 1.5}, ValueError, "in `max_length`"),
        ({"seed": 2**70}, ValueError, "in `seed`"),
        ({"seed": object()}, TypeError, "of type object"),
        ({"max_length": 10**6}, ValueError, "1000000"),
        ({"field": "body"}, ValueError, "corpus.jsonl.*line 1.*body"),
        ({"tensors": "jax"}, ValueError, "'torch' or 'numpy'"),
        ({"tensors": "numpy", "device": "cpu"}, ValueError, "need PyTorch"),
        ({"rank": 2, "world_size": 2}, ValueError, "no rank 2"),
        ({"config": "missing.toml"}, FileNotFoundError, "missing.toml"),
    ],
)
def test_a_bad_setting(corpus, settings, error, words):
    with pytest.raises(error, match=words):
        Loader(corpus, **settings)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: Loader("missing.jsonl"), FileNotFoundError, "cannot read .*missing.jsonl"),
        (lambda: Loader([]), ValueError, "empty"),
        (lambda: Loader(""), ValueError, "empty"),
        (lambda: Loader(), ValueError, "no input"),
        (lambda: Loader(Store.from_text(SAMPLE_TEXT), split="train"), ValueError, "give it to Store"),
        (lambda: Loader([Store.from_text(SAMPLE_TEXT), "a.txt"]), TypeError, "both paths and Stores"),
        (lambda: Loader(Store.from_text(SAMPLE_TEXT), weights=[1, 2]), ValueError, "1 stores and 2 weights"),
        (lambda: Loader(Store.from_text(SAMPLE_TEXT)).set_epoch(-1), ValueError, "from 0"),
        (lambda: create_dataloader("Too short."), ValueError, "256"),
        (lambda: Store.from_documents([[1, -100]]), IndexError, "-100"),
        (lambda: Store.from_documents([[1.5]]), TypeError, "whole numbers"),
        (lambda: Store.from_documents([[1]])[1], IndexError, "no document 1 among 1"),
        (lambda: Tokenizer().decode([50257]), IndexError, "50257"),
        (lambda: Tokenizer().decode([[1, 2]]), TypeError, "one row"),
        (lambda: Tokenizer().encode("\ud800"), UnicodeEncodeError, "surrogate"),
        (lambda: prepare(__file__), ValueError, "no folder"),
    ],
)
def test_a_bad_call(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_a_bad_record_in_a_stream_is_raised_by_the_loop(corpus, tmp_path):
    (cut := tmp_path / "cut.jsonl").write_text(corpus.read_text() + '{"text": "unfinis')
    loader = Loader(cut, stream=True, max_length=8)
    with pytest.raises(ValueError, match=r"cut\.jsonl.*121"):
        list(loader)


def test_a_state_of_another_job_names_the_field_and_changes_nothing(corpus):
    for loader in (Loader(corpus), create_dataloader(SAMPLE_TEXT)):
        before = loader.state_dict()
        with pytest.raises(ValueError, match="`max_length` was 32"):
            loader.load_state_dict(Loader(corpus, max_length=32).state_dict())
        with pytest.raises(ValueError, match="no saved loader state"):
            loader.load_state_dict({})
        assert loader.state_dict() == before


def test_a_pickle_whose_input_has_changed_is_refused(tmp_path):
    source = write_records(tmp_path / "a.jsonl", [{"text": "one two three"}])
    pickled = pickle.dumps(Loader(source, max_length=2))
    write_records(source, [{"text": "one two four"}])
    with pytest.raises(ValueError, match="`data` was"):
        pickle.loads(pickled)


def test_the_systems_error_has_its_errno(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"gone \(os error 13\)") as raised:
        Loader(tmp_path / "gone (os error 13)")
    assert raised.value.errno == errno.ENOENT


def test_advice_is_in_keywords_and_a_users_text_stays_as_it_is(corpus, tmp_path):
    (short := tmp_path / "--seed.txt").write_text("Hi there")
    with pytest.raises(ValueError, match=r"--seed\.txt has 2 tokens.*lower `max_length`$"):
        Loader(short)
    with pytest.raises(ValueError, match="pass chat=True too"):
        Loader(corpus, loss="last")
    with pytest.raises(ValueError, match='pass split="train" or split="validation"'):
        Loader(corpus, validation_share=0.2)
    with pytest.warns(UserWarning, match='overlong="drop" loses'):
        Loader(corpus, layout="padded", max_length=16, overlong="drop")
