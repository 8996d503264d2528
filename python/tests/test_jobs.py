"""`curate`, `train_tokenizer` and chat, beside the Rust program."""

import json

import pytest
from support import files, pairs, rust, rust_batches, write_records

from tokenloom import Loader, Store, curate, prepare, train_tokenizer

TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}<|endoftext|>{% endfor %}"
TEMPLATE += "{% if add_generation_prompt %}assistant:{% endif %}"


def test_curate_writes_rusts_bytes(corpus, tmp_path):
    rust("curate", corpus, corpus, out=tmp_path / "rust", stages="length,exact-dedup", set="length.min_chars=60")
    report = curate([corpus, corpus], tmp_path / "python", stages=["length", "exact-dedup"], length={"min_chars": 60})
    assert files(tmp_path / "python") == files(tmp_path / "rust")
    assert report == json.loads((tmp_path / "rust/report.json").read_text())
    long_enough = sum(len(json.loads(line)["text"]) >= 60 for line in corpus.read_text().splitlines())
    assert len(Store(tmp_path / "python/kept")) == report["kept"] == long_enough


def test_curate_keeps_the_shape_of_conversations(tmp_path):
    def chat(question):
        return {"messages": [{"role": "user", "content": question}, {"role": "assistant", "content": "Done."}]}

    path = tmp_path / "chats.jsonl"
    path.write_text(2 * (json.dumps(chat("Write to ana@example.org")) + "\n"))
    with pytest.raises(ValueError, match="choose one with `field`; conversations are read with chat=True"):
        curate(path, tmp_path / "text", stages=["pii"])
    with pytest.warns(
        UserWarning, match=r"for conversations, start with stages=\['exact-dedup', 'fuzzy-dedup', 'pii'\]"
    ):
        curate(path, tmp_path / "read", chat=True)

    rust("curate", path, "--chat", out=tmp_path / "rust", stages="exact-dedup,pii")
    curate(path, tmp_path / "python", stages=["exact-dedup", "pii"], chat=True)
    assert files(tmp_path / "python") == files(tmp_path / "rust")
    assert json.loads((tmp_path / "python/kept/00000.jsonl").read_text()) == chat("Write to <EMAIL>")


@pytest.mark.parametrize(
    ("settings", "error", "words"),
    [
        ({"stages": ["quality"], "chat": True}, ValueError, "`quality` .* does not go with chat=True"),
        ({"stages": ["qualty"]}, ValueError, "did you mean `quality`"),
        ({"stages": ["pii"], "length": {"min_chars": 9}}, ValueError, "`length` sets up a stage that does not run"),
        ({"stages": ["length"], "length": {"min_char": 9}}, ValueError, r"length\.min_char"),
        ({"stage": ["pii"]}, TypeError, "did you mean `stages`"),
    ],
)
def test_a_bad_setting_of_curation(corpus, tmp_path, settings, error, words):
    with pytest.raises(error, match=words):
        curate(corpus, tmp_path / "out", **settings)
    assert not (tmp_path / "out").exists()


def test_a_trained_tokenizer_is_rusts_and_loads_batches(corpus, tmp_path):
    settings = {"vocab_size": 400, "pattern": "cl100k", "min_count": 2}
    rust("tokenizer", "train", corpus, out=tmp_path / "rust.json", special_token="<|endoftext|>", **settings)
    tokenizer = train_tokenizer(corpus, tmp_path / "python.json", special_tokens=["<|endoftext|>"], **settings)
    assert (tmp_path / "python.json").read_bytes() == (tmp_path / "rust.json").read_bytes()
    assert tokenizer.vocab_size == 400
    assert pairs(Loader(corpus, tokenizer=tokenizer)) == pairs(rust_batches(corpus, tokenizer=tmp_path / "rust.json"))
    with pytest.warns(UserWarning, match="has 256 tokens, because"):
        train_tokenizer(corpus, tmp_path / "small.json", vocab_size=128)


def test_conversations_are_packed_as_in_rust_from_files_and_from_a_store(tmp_path):
    (template := tmp_path / "template.jinja").write_text(TEMPLATE)
    turns = [[("user", f"What is {n} squared?"), ("assistant", f"It is {n * n}." + " Yes." * n)] for n in range(12)]
    records = ({"messages": [{"role": role, "content": text} for role, text in chat]} for chat in turns)
    chats, chat = write_records(tmp_path / "chats.jsonl", records), {"chat": True, "chat_template": template}

    expected, store = pairs(rust_batches(chats, max_length=64, **chat)), prepare(chats, tmp_path / "store", **chat)
    assert pairs(Loader(chats, max_length=64, **chat)) == pairs(Loader(store, max_length=64)) == expected
    with pytest.warns(UserWarning, match=r"longer than a row.* loss tokens"):
        Loader(store, max_length=24)
    with pytest.warns(UserWarning, match="cuts conversations"):
        Loader(store, layout="blocks", max_length=24)
