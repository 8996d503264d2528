# Makes the files that the manual speaks of. They are small, and each is what its name says.

mkdir -p archives pages corpus crawl/2026 llama models/qwen3
cp -r "$ROOT/configs" .
ln -s "$ROOT"/{crates,examples,python} .
cp "$ROOT/crates/corpus/src/sample.txt" book.txt
cp book.txt notes.txt
cp configs/chat.jsonl chats.jsonl
mkdir -p reviews/{train,test}
echo '{"splits": ["train", "test"]}' >reviews/dataset_dict.json

python - <<'PYTHON'
import base64, json, pathlib, pyarrow

paragraphs = pathlib.Path("book.txt").read_text().split("\n\n") * 4
records = "".join(json.dumps({"text": text, "page": {"body": text}, "lang": "en"}) + "\n" for text in paragraphs)
for name in "pages.jsonl pages.jsonl.gz held_out.jsonl pages/0.jsonl.zst corpus/0.jsonl crawl/2026/0.jsonl.zst".split():
    with pyarrow.output_stream(name) as file:
        file.write(records.encode())
with pyarrow.output_stream("archives/0.warc.gz") as file:
    body = paragraphs[1].encode()
    file.write(b"WARC/1.0\r\nWARC-Type: conversion\r\nContent-Length: %d\r\n\r\n%s\r\n\r\n" % (len(body), body))
for name in "gsm8k_test.jsonl", "HumanEval.jsonl.gz":
    with pyarrow.output_stream(name) as file:
        file.write(b'{"question": "How many picks does a weaver throw in an hour, at forty a minute?"}')
ranks = (f"{base64.b64encode(bytes([byte])).decode()} {byte}\n" for byte in range(256))
pathlib.Path("llama/tokenizer.model").write_text("".join(ranks))
pathlib.Path("a.txt").write_text("织机上的经线和纬线交织在一起，就成了一匹布。这是最古老的手艺之一。" * 3, "gb18030")
PYTHON

for name in pages web code; do tokenloom prepare pages --out $name.store; done
tokenloom prepare chats.jsonl --chat --chat-template configs/chat.jinja --out chats.store
tokenloom export pages.store --format raw --out train
tokenloom export pages.store --format llmc --out fineweb_train
tokenloom tokenizer train pages --vocab-size 300 --special-token '<|endoftext|>' --out tokenizer.json
cp tokenizer.json models/qwen3/
cp configs/chat.jinja models/qwen3/chat_template.jinja
for side in rust python; do "$EXAMPLES/porting" $side.safetensors; done
