"""Trains a model of each kind into the folder that is named, and prints texts with fastText's own scores."""

import json
import random
import sys
from pathlib import Path

import fasttext

folder, rng = Path(sys.argv[1]), random.Random(1)
words = ["".join(rng.choices("abcdefghéß丝绸🧵", k=rng.randint(1, 8))) for _ in range(600)]


def text_of(topic, length):
    return " ".join(words[int(rng.gauss(topic, 40)) % 600] for _ in range(length))


def train(name, labels, **settings):
    topics = [*range(labels), *(int(rng.triangular(0, labels, 0)) for _ in range(900))]
    lines = (f"__label__t{topic} {text_of(topic * 600 / labels, 12)}\n" for topic in topics)
    (folder / "train.txt").write_text("".join(lines))
    # With under ten threads, fastText leaves some of its first weights as it found them in memory.
    model = fasttext.train_supervised(str(folder / "train.txt"), bucket=1009, lr=0.8, thread=12, verbose=0, **settings)
    return record(f"{name}.bin", model)


def record(name, model):
    model.save_model(str(folder / name))
    predictions = (model.predict(text.replace("\n", " "), k=-1) for text in texts)
    scores[name] = [dict(zip(labels, values.tolist(), strict=True)) for labels, values in predictions]
    return model


def quantize(name, model, **settings):
    model.quantize(verbose=0, **settings)
    record(f"{name}.ftz", model)


texts = [text_of(rng.randrange(600), rng.choice([1, 2, 5, 40])) for _ in range(40)]
texts += ["", " \t", "unheard-of", "a\0b\vc\fd\r\ne\xa0f", "é" * 9000, text_of(0, 20_000), f"{words[1]} " * 20_000]
texts += [f"{texts[0]} {mark} {text_of(300, 9)}" for mark in ("</s>", "__label__t1", "__label__x", "</s>.")]
scores = {}
quantize("softmax", train("softmax", 3, dim=10, wordNgrams=2), cutoff=900)
quantize("hs", train("hs", 260, dim=7, loss="hs", minn=1, maxn=4), cutoff=800, qnorm=True, qout=True)
quantize("ova", train("ova", 5, dim=10, loss="ova", wordNgrams=3, minn=2, maxn=3), dsub=4, qnorm=True)
train("few", 3, dim=19, loss="hs", wordNgrams=2)
train("ns", 4, dim=33, loss="ns")
print(json.dumps({"texts": texts, "scores": scores}))
