"""The `classify` stage beside Python's fastText: the same model, documents and cores, from JSONL to scored JSONL.

Our whole process is timed, with its loading of the model. The peer has loaded it before its clock starts.
"""

import json
import os
import shutil
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benches.curate_inputs import read_texts, write_texts
from benches.measure import BenchError, Sample, race, run
from benches.report import Figure, number, speedup
from benches.workbench import Workbench

#: What each model is like, and how much text it scores.
MODELS = {
    "bin": ("DCLM's: word bigrams, 100 dimensions", 60_000_000),
    "ftz": ("lid.176: subwords, quantized", 20_000_000),
}
TRAINING_BYTES = 10_000_000
BUCKETS = 2_000_000
TOLERANCE = 1e-4
PEER = (sys.executable, "-P", "-m", "benches.classify_peer")


def _scored(command: list[object], out: Path) -> Sample:
    sample = run(command)
    lines = (line for file in sorted(out.glob("kept/*.jsonl")) for line in file.read_bytes().splitlines())
    scores = [json.loads(line)["classify_score"] for line in lines]
    shutil.rmtree(out)
    return sample | {"seconds": json.loads(sample["stdout"]).get("seconds", sample["seconds"]), "scores": scores}


def speed(bench: Workbench) -> Iterator[Figure]:
    folder, cores = bench.scratch / "classify", len(os.sched_getaffinity(0))
    for kind, (likeness, size_bytes) in MODELS.items():
        folder.mkdir()
        model, source, out = folder / f"model.{kind}", folder / "in", folder / "out"
        texts = [text for text in read_texts(bench.corpora[0], size_bytes=bench.scaled(size_bytes)) if text.strip()]
        # The peer gives a core one file.
        for core in range(cores):
            write_texts(source / f"{core:04}.jsonl", texts[core::cores])
        run([*PEER, "train", source / "0000.jsonl", model, bench.scaled(TRAINING_BYTES), bench.scaled(BUCKETS)])
        flags = ["--stages", "classify", "--classifier", model, "--set", "classify.labels=l0", "--json"]
        contenders = {
            "tokenloom": partial(_scored, [bench.tokenloom, "curate", source, "--out", out, *flags], out),
            "fastText": partial(_scored, [*PEER, "predict", source, model, out], out),
        }
        ours, peer = race(contenders, bench.rounds)
        pairs = (
            zip(a.pop("scores"), b.pop("scores"), strict=True) for a, b in zip(ours.samples, peer.samples, strict=False)
        )
        apart = max(abs(mine - theirs) for scores in pairs for mine, theirs in scores)
        if apart > TOLERANCE:
            raise BenchError(f"a score of the .{kind} model is {apart} from fastText's")
        size_mb = number(model.stat().st_size / 1e6)
        note = f"a model of {size_mb} MB like {likeness}; {len(texts)} documents; scores at most {apart:.0e} apart"
        yield speedup(f"classify .{kind}, against fastText on {cores} processes", 2, ours, peer, note=note)
        shutil.rmtree(folder)
