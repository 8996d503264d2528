"""Functions as curation stages, and the settings of classifiers and presets as keywords."""

import json
import os
import signal
import threading
import time

import numpy
import pytest
from support import blocks, files

import tokenloom
from tokenloom import CustomStage


def records_in(folder):
    return [json.loads(line) for file in sorted(folder.iterdir()) for line in file.read_text().splitlines()]


@pytest.fixture
def numbers(tmp_path):
    (path := tmp_path / "a.jsonl").write_text("".join(f'{{"text": "Row {n}", "n": {n}}}\n' for n in range(200)))
    return path


def test_a_function_edits_and_drops_in_its_place(tmp_path):
    lines = [
        f'{{"id": {n}, "price": 1.10, "old": 1, "page": {{"body": "{text}"}}}}\n' for n, text in enumerate("AaBCDE")
    ]
    (tmp_path / "a.jsonl").write_text("".join(lines))

    def lower(records):
        assert threading.current_thread() is threading.main_thread()
        for record in records:
            record["page"]["body"] = record["page"]["body"].lower()
            record["score"] = numpy.float32(0.5)
            del record["old"]

    def choose(records):
        return [{2: False, 3: "odd", 4: ("odd", 0.25), 5: numpy.True_}.get(record["id"]) for record in records]

    stages = [lower, "exact-dedup", choose, lambda records: numpy.array([record["id"] < 5 for record in records])]
    report = tokenloom.curate(tmp_path / "a.jsonl", tmp_path / "out", field="page.body", stages=stages)
    assert [(stage["stage"], stage["reasons"]) for stage in report["stages"][1:]] == [
        ("lower", {}),
        ("exact-dedup", {"duplicate": 1}),
        ("choose", {"odd": 2, "rejected": 1}),
        ("lambda", {"rejected": 1}),
    ]
    assert report["stages"][1]["counts"] == {"edited": 5}
    assert (tmp_path / "out/kept/00000.jsonl").read_text() == '{"id":0,"price":1.10,"page":{"body":"a"},"score":0.5}\n'
    account = {"stage": "choose", "reason": "odd", "detail": "0.25", "source": "a.jsonl:5"}
    assert records_in(tmp_path / "out/rejected")[3]["curation"] == account


def test_later_stages_see_an_edited_conversation(tmp_path):
    def sign(records):
        for record in records:
            record["messages"].append({"role": "assistant", "content": "ana@example.org"})

    chats = [{"messages": [{"role": "user", "content": "Who?"}]}]
    tokenloom.curate(chats, tmp_path, chat=True, stages=[sign, "pii"])
    assert records_in(tmp_path / "kept")[0]["messages"][1]["content"] == "<EMAIL>"


@pytest.mark.parametrize("failure", [KeyError("--overwrite"), KeyboardInterrupt(), signal.SIGINT], ids=repr)
@pytest.mark.parametrize("version", ["1", None])
def test_a_stopped_job_resumes_only_with_a_version(numbers, tmp_path, failure, version):
    seen = []

    def run(out, is_broken=False):
        def even(records):
            seen.extend(records)
            if is_broken and records[-1]["n"] == 199:
                if failure is not signal.SIGINT:
                    raise failure
                os.kill(os.getpid(), failure)
                time.sleep(60)
            return [record["n"] % 2 == 0 for record in records]

        seen.clear()
        tokenloom.curate(numbers, tmp_path / out, stages=[CustomStage(even, version=version)], shard_size="1K")

    with pytest.raises((KeyError, KeyboardInterrupt)) as raised:
        run("out", is_broken=True)
    if isinstance(failure, KeyError):
        assert raised.value is failure
        assert "in the stage `even`" in failure.__notes__[-1] and failure.__notes__[-1].endswith("a.jsonl:200")
    run("out")
    assert len(seen) < 50 if version else len(seen) == 200
    run("whole")
    assert files(tmp_path / "out") == files(tmp_path / "whole")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda records: [True], "1 decisions for 200 records"),
        (lambda records: True, "a decision for each record"),
        (lambda records: records, "a decision is True"),
        (lambda records: [0.5] * len(records), "a decision is True"),
        (lambda records: [record["text"] + "." for record in records], "change its dict in place"),
        (lambda records: [f"n{record['n']}" for record in records], "over 100 reasons"),
        (lambda records: records.reverse(), "changed the list"),
        (lambda records: records[0].update(text=None), "no string in the field `text`"),
        (lambda records: records[0].update(tags={1}), "only what JSON can"),
        (CustomStage(print, name="pii"), "built-in"),
        (CustomStage(print, batch_size=0), "at least 1"),
        (3, "a stage is a name"),
    ],
)
def test_a_mistake_in_a_function_is_named(numbers, tmp_path, function, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tokenloom.curate(numbers, tmp_path / "out", stages=[function])
    assert not (tmp_path / "out/report.json").exists()


@pytest.mark.filterwarnings("ignore:no document was kept", "ignore:quality/few-words")
def test_limits_presets_and_classifiers_are_keywords(numbers, tmp_path):
    quality = {"language": "en", "rules": ["gopher"], "limits": {"few-words": 3}}
    report = tokenloom.curate(numbers, tmp_path / "out", stages=["quality"], quality=quality)
    assert report["samples"][0]["detail"] == "2; the limit is 3"
    with pytest.raises(FileNotFoundError, match=r"fra_Latn\.yml"):
        tokenloom.curate(numbers, tmp_path / "no", stages=["quality"], quality={"presets": [tmp_path / "fra_Latn.yml"]})
    with pytest.raises(ValueError, match="no fastText model"):
        tokenloom.curate(numbers, tmp_path / "no", stages=["classify"], classify={"dclm": {"model": numbers}})
    with pytest.raises(ValueError, match="does not run"):
        tokenloom.curate(numbers, tmp_path / "no", stages=["pii"], classify={"model": numbers})


def test_the_manuals_page(corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "corpus.jsonl").write_bytes(corpus.read_bytes())
    exec(blocks("functions.md", "python"), {})
    assert "words" in records_in(tmp_path / "clean/kept")[0]
