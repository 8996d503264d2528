"""What the tests share: made-up corpora, the Rust program, and batches as plain lists."""

import json
import random
import re
import subprocess
import sys

from tokenloom import SAMPLE_TEXT
from tools.shell import RELEASE, ROOT

EXAMPLES = ROOT / "examples/python"
WORDS = SAMPLE_TEXT.split()


def write_records(path, records):
    path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    return path


def write_corpus(path, documents, most_words=40, seed=0):
    """Documents of random words, so that no two rows are alike."""
    draw = random.Random(seed)
    texts = (" ".join(draw.choices(WORDS, k=draw.randint(3, most_words))) for _ in range(documents))
    return write_records(path, ({"text": text} for text in texts))


def run(*command, timeout=300, **options):
    """The output of a command that has to succeed."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=timeout, **options)
    assert done.returncode == 0, f"{done.stdout}\n{done.stderr}"
    return done.stdout


def python(source, *arguments, **options):
    return run(sys.executable, "-c", source, *arguments, **options)


def rust(*arguments, **settings):
    """Runs the `tokenloom` that cargo built, with each setting as a flag."""
    for key, value in settings.items():
        flag = key.replace("_", "-")
        arguments += (f"--{flag}" if value is True else f"--no-{flag}" if value is False else f"--{flag}={value}",)
    return run(RELEASE / "tokenloom", *arguments)


def rust_batches(*inputs, **settings):
    return [json.loads(line) for line in rust("batches", *inputs, **settings).splitlines()]


def pairs(batches):
    """Batches of Python's, or lines of Rust's, in a form that compares."""
    return [[b["inputs"], b["targets"]] if isinstance(b, dict) else [part.tolist() for part in b] for b in batches]


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def blocks(page, language):
    """The code blocks of a page of the manual, as one program."""
    found = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE)
    assert found
    return "\n".join(found)
