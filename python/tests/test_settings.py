"""The typed keywords stay in step with Rust's settings, and the stubs with the native module."""

import inspect
import json
import re
import sys
from typing import Literal, get_args, get_origin

import pytest
from support import run, rust

from tokenloom import Loader, _native, train_tokenizer
from tokenloom._curate import CurateSettings, Stage, StageSettings
from tokenloom._settings import LoaderSettings, PrepareSettings, Source
from tokenloom._vocabulary import VocabularySettings
from tools.shell import ROOT

JOB_SETTINGS = LoaderSettings.__annotations__ | PrepareSettings.__annotations__
#: Arguments of their own, and what in Python is the business of the training loop and of the model.
NO_KEYWORDS = {"inputs", "out", "epochs", "steps", "save_state", "dim", "vocab_size", "positions", "device"}


def choices_in(refusal):
    return set(re.search(r"is not one of ([^;]*)", str(refusal.value))[1].split(", "))


def test_every_key_of_a_config_is_a_keyword():
    assert json.loads(_native.resolve("{}", None)).keys() == JOB_SETTINGS.keys() | NO_KEYWORDS


def test_every_key_of_a_config_is_a_flag():
    text = rust("run", "--help") + rust("prepare", "--help")
    flags = {flag.replace("-", "_").removeprefix("no_") for flag in re.findall(r"^ +(?:-\w, )?--([a-z-]+)", text, re.M)}
    # Inputs are arguments, sources are tables, and a flag that is repeated is singular.
    others = {"inputs", "sources", "special_tokens", "chat_variables", "phases"}
    assert json.loads(_native.resolve("{}", None)).keys() - flags == others


def test_the_manuals_table_has_every_key_of_a_config_and_no_other():
    table = (ROOT / "docs/cli.md").read_text().partition("| key | default | meaning |")[2].partition("\n\n")[0]
    listed = [key for cell in re.findall(r"^\| (`[^|]*)", table, re.M) for key in re.findall(r"`(\w+)`", cell)]
    assert sorted(listed) == sorted(json.loads(_native.resolve("{}", None)))


def test_help_lists_every_keyword():
    assert inspect.signature(Loader).parameters.keys() >= LoaderSettings.__annotations__.keys()


@pytest.mark.parametrize(("key", "kind"), JOB_SETTINGS.items())
def test_a_keyword_has_the_type_of_its_key(key, kind):
    if get_origin(kind) is Literal:
        with pytest.raises(ValueError) as refusal:
            _native.resolve(json.dumps({key: "?"}), None)
        assert choices_in(refusal) == set(get_args(kind))
    samples = {bool: True, int: 3, float: 0.5, str: "3"}
    for sample in (samples[part] for part in (kind, *get_args(kind)) if part in samples and get_origin(kind) is None):
        assert json.loads(_native.resolve(json.dumps({key: sample}), None))[key] == sample


def test_every_key_of_a_source_is_typed():
    job = json.loads(_native.resolve('{"sources": [{"name": "a", "inputs": [], "weight": 1}]}', None))
    assert job["sources"][0].keys() == Source.__annotations__.keys()


def test_every_key_of_curation_and_every_stage_is_typed():
    defaults = json.loads(_native.resolve_curation("{}", None))
    assert defaults.keys() == CurateSettings.__annotations__.keys() | {"inputs", "out"}
    for stage, table in StageSettings.__annotations__.items():
        assert defaults[stage].keys() == table.__annotations__.keys()
        for key, kind in table.__annotations__.items():
            assert isinstance(defaults[stage][key], (get_origin(kind) or kind) | None)
    with pytest.raises(ValueError) as refusal:
        _native.resolve_curation('{"stages": ["?"]}', None)
    assert choices_in(refusal) - {"reading"} == set(get_args(Stage))


def test_every_flag_of_training_is_a_keyword(corpus, tmp_path):
    section = rust("tokenizer", "train", "--help").partition("Training:")[2].partition("Example")[0]
    flags = {flag.replace("-", "_") for flag in re.findall(r"^ {2,6}--([a-z-]+)", section, re.MULTILINE)}
    assert flags ^ VocabularySettings.__annotations__.keys() == {"vocab_size", "special_token", "special_tokens"}
    for key, kind in VocabularySettings.__annotations__.items():
        if get_origin(kind) is Literal:
            with pytest.raises(ValueError) as refusal:
                train_tokenizer(corpus, tmp_path / "out.json", **{key: "?"})
            assert choices_in(refusal) == set(get_args(kind))


def test_the_stubs_are_those_of_the_native_module(tmp_path):
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\n[mypy-torch.*]\nfollow_imports = skip\n[mypy-tokenloom.*]\nignore_errors = True"
    )
    run(sys.executable, "-m", "mypy.stubtest", "--mypy-config-file=mypy.ini", "tokenloom._native", cwd=tmp_path)
