"""What we save loads in transformers' `AutoTokenizer`, with its EOS and template, and gives our ids."""

import base64
import json

import pytest
from support import files, rust, write_records
from transformers import AutoTokenizer

from tokenloom import SAMPLE_TEXT, Store, Tokenizer, train_tokenizer

TEMPLATE = "{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}{{ eos_token }}{% endfor %}"
TEMPLATE += "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
CHAT = [{"role": "user", "content": "Is it late ?"}, {"role": "assistant", "content": "It isn't."}]
TEXTS = [SAMPLE_TEXT, "  two  blanks\n\n\ttab 12345 ", "织布机 🙂 naïve", "a<|turn|>b <|end|> c<|endoftext|>"]
pytestmark = pytest.mark.filterwarnings("ignore:the vocabulary has")


def assert_same(ours, folder, eos):
    theirs = AutoTokenizer.from_pretrained(folder)
    assert (theirs.eos_token, theirs.eos_token_id) == (eos, ours.eos_id)
    for text in TEXTS:
        assert (
            theirs(text)["input_ids"]
            == ours.encode(text, special="parse")
            == Tokenizer(folder).encode(text, special="parse")
        )
    return theirs


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"pattern": "o200k"},
        {"alphabet": "characters"},
        *({"algorithm": name} for name in ("wordpiece", "unigram", "word", "character")),
    ],
    ids=str,
)
def test_a_trained_tokenizer(corpus, tmp_path, settings):
    (template := tmp_path / "chat.jinja").write_text(TEMPLATE)
    specials = {"special_tokens": ["<|turn|>", "<|endoftext|>", "<pad>"], "vocab_size": 400}
    chat = {"eos_token": "<|end|>", "chat_template": template}
    ours = train_tokenizer(corpus, f"{tmp_path}/chat/", **specials, **chat, **settings)
    theirs = assert_same(ours, tmp_path / "chat", "<|end|>")
    assert (theirs.pad_token_id, theirs.unk_token_id, len(theirs)) == (ours.pad_id, ours.unknown_id, ours.vocab_size)
    assert theirs.chat_template == TEMPLATE
    store = Store(write_records(tmp_path / "chat.jsonl", [{"messages": CHAT}]), tokenizer=ours, chat=True)
    assert theirs.apply_chat_template(CHAT)["input_ids"] == store[0].tolist()

    alone = train_tokenizer(corpus, tmp_path / "alone.json", **specials, **settings)
    alone.save(tmp_path / "saved")
    assert_same(alone, tmp_path / "saved", "<|endoftext|>")


def test_the_command_writes_the_same_folder(corpus, tmp_path):
    (config := tmp_path / "theirs.json").write_text(json.dumps({"chat_template": TEMPLATE}))
    settings = {"vocab_size": 300, "eos_token": "<|end|>", "chat_template": config}
    rust("tokenizer", "train", corpus, out=f"{tmp_path}/rust/", **settings)
    (tmp_path / "python").mkdir()
    ours = train_tokenizer(corpus, tmp_path / "python/tokenizer.json", **settings)
    assert files(tmp_path / "python") == files(tmp_path / "rust")
    assert assert_same(ours, tmp_path / "rust", "<|end|>").chat_template == TEMPLATE


@pytest.mark.parametrize("name", ["gpt2", "p50k", "cl100k"])
def test_a_built_in_tokenizer(tmp_path, name):
    ours = Tokenizer(name, special_tokens=["<|turn|>", "<|end|>"], eos_token="<|end|>")
    ours.save(tmp_path)
    assert_same(ours, tmp_path, "<|end|>")


@pytest.mark.parametrize("pattern", ["llama3", r"\p{L}{1,3}|\s"])
def test_a_file_of_ranks(tmp_path, pattern):
    tokens = [bytes([byte]) for byte in range(256)] + [b"he", b"th", b"the", b" the", b"nd", b"and"]
    lines = (b"%s %d\n" % (base64.b64encode(token), rank) for rank, token in enumerate(tokens))
    (ranks := tmp_path / "own.tiktoken").write_bytes(b"".join(lines))
    ours = Tokenizer(ranks, pattern=pattern, special_tokens=["<|endoftext|>=300"])
    ours.save(tmp_path / "saved")
    assert_same(ours, tmp_path / "saved", "<|endoftext|>")


def test_what_is_declared_over_a_models_files(corpus, tmp_path):
    train_tokenizer(corpus, f"{tmp_path}/trained/", vocab_size=300, special_tokens=["<|endoftext|>"])
    AutoTokenizer.from_pretrained(tmp_path / "trained").save_pretrained(tmp_path / "model")
    (tmp_path / "model/special_tokens_map.json").write_text('{"eos_token": "<|endoftext|>"}')
    Tokenizer(tmp_path / "model").save(tmp_path / "unchanged")
    assert files(tmp_path / "unchanged") == files(tmp_path / "model")

    ours = Tokenizer(tmp_path / "model", special_tokens=["<|turn|>", "<|end|>"], eos_token="<|end|>")
    for folder in ("saved", "saved", "model"):
        ours.save(tmp_path / folder)
        assert_same(ours, tmp_path / folder, "<|end|>")


def test_the_advice_of_training_is_in_keywords(corpus, tmp_path):
    with pytest.raises(ValueError, match="leave out `ties`"):
        train_tokenizer(corpus, tmp_path / "own.json", algorithm="word", ties="smallest")
    with pytest.raises(ValueError, match="no place for `chat_template` or `eos_token`"):
        train_tokenizer(corpus, tmp_path / "own.json", algorithm="word", eos_token="<|end|>")
