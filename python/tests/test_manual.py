"""The manual's code runs as it is printed. `test_ray.py` has the part that needs Ray."""

import os
import shutil
import sys

import pytest
from support import blocks, files, run

import tokenloom
from tools.shell import RELEASE

# It runs a job at once and an array backwards, and refuses a job that does not wait for the one before.
SBATCH = """
import argparse, os, pathlib, subprocess, sys
parser = argparse.ArgumentParser()
parser.add_argument("--parsable", action="store_true", required=True)
for flag in ("--cpus-per-task", "--dependency", "--array", "--wrap"):
    parser.add_argument(flag)
job, log = parser.parse_args(), pathlib.Path("jobs")
before = int(log.read_text()) if log.exists() else 0
assert job.dependency == (f"afterok:{before}" if before else None)
first, last = map(int, (job.array or "0-0").split("-"))
for index in range(last, first - 1, -1):
    variables = os.environ | {"SLURM_ARRAY_TASK_ID": str(index)}
    subprocess.run(job.wrap, shell=True, check=True, stdout=sys.stderr, env=variables)
log.write_text(str(before + 1))
print(before + 1)
"""


@pytest.mark.filterwarnings("ignore:the vocabulary has")
def test_the_python_page(corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(corpus, "corpus.jsonl")
    exec(blocks("python.md", "python"), {})


def test_the_tutorial_page():
    exec(blocks("tutorial.md", "python"), {})


def test_the_slurm_recipe_writes_the_bytes_of_one_process(corpus, tmp_path):
    (crawl := tmp_path / "crawl").mkdir()
    for name in ("a.jsonl", "b.jsonl"):
        shutil.copy(corpus, crawl / name)
    (sbatch := tmp_path / "sbatch").write_text(f"#!{sys.executable} -S{SBATCH}")
    sbatch.chmod(0o755)
    path = os.pathsep.join([str(tmp_path), str(RELEASE), os.environ["PATH"]])
    script = blocks("cluster.md", "sh").replace("shares=64", "shares=3")
    run("sh", "-ec", script, cwd=tmp_path, env=os.environ | {"PATH": path})

    tokenloom.curate(crawl, tmp_path / "alone", stages=["normalize", "exact-dedup", "fuzzy-dedup"])
    assert len(tokenloom.prepare(tmp_path / "alone/kept", tmp_path / "alone.store")) == 120
    assert files(tmp_path / "clean") == files(tmp_path / "alone")
    assert files(tmp_path / "clean.store") == files(tmp_path / "alone.store")
