"""Every Python name, parameter and default of the first release still stands, and its states resume.

All of this was listed from that release's wheel. Add to it, and never change a line to make a test pass. The
values that a setting takes are held with the config keys, in `tests/released`.
"""

import importlib.metadata
import importlib.util
import inspect
import pkgutil
import runpy
import sys
from inspect import Parameter
from types import SimpleNamespace
from unittest import mock

import pytest
from support import run

import tokenloom
from tools.shell import ROOT

JOB = "inputs=None, out=None, *, overwrite=False, config=None"
PASSES = {
    "set_epoch": "self, epoch",
    "state_dict": "self",
    "load_state_dict": "self, state_dict",
    "report": "self",
    "__len__": "self",
    "__iter__": "self",
}
#: The parameters of each function, but for its `**settings`.
FUNCTIONS = {
    "create_dataloader": "text, batch_size=4, max_length=256, stride=128, shuffle=True, drop_last=False,"
    " num_workers=0, *, seed=None, special='parse', device=None, pin_memory=False",
    "curate": JOB,
    "prepare": JOB,
    "train_tokenizer": "inputs, out",
    "Batch.to": "self, device, non_blocking=False",
    "Batch.pin_memory": "self",
    "Batch.__iter__": "self",
    "Loader": "inputs=None, *, config=None, tensors=None, device=None, pin_memory=False",
    **{f"{loader}.{name}": PASSES[name] for loader in ("Loader", "PairLoader") for name in PASSES},
    "Store": "inputs, *, config=None",
    "Store.from_text": "text",
    "Store.from_documents": "documents",
    "Store.split": "self, side, validation_share=0.1",
    "Store.tokens": "self, start=0, stop=None",
    "Store.verify": "self",
    "Store.__len__": "self",
    "Store.__getitem__": "self, index",
    "Store.__iter__": "self",
    "Tokenizer": "name='gpt2'",
    "Tokenizer.token_id": "self, spelling",
    "Tokenizer.encode": "self, text, *, special='text'",
    "Tokenizer.encode_batch": "self, texts, *, special='text', add_special=False, eos=False, max_length=None,"
    " padding=None",
    "Tokenizer.decode": "self, ids, *, errors='replace'",
    "Tokenizer.decode_bytes": "self, ids",
    "Tokenizer.save": "self, folder",
    "hf.model_arguments": "batch, *, mask=None",
    "ray.curate": f"{JOB}, shares=None, options=None",
    "ray.prepare": f"{JOB}, shares=None, options=None",
}

READ = "field input_format documents encoding filter literal_quotes on_error workers"
DECLARE = "pattern special_tokens prefix eos_token"
TOKENIZE = f"""{READ} {DECLARE} tokenizer add_special special eos dtype chat chat_template chat_variables loss
    inline_tools allow_lost_reasoning"""
STORE = f"{TOKENIZE} memory_limit split validation_share"
LOAD = f"""{STORE} layout max_length stride packing overlong attend_across position_ids special_loss max_tokens pad_id
    batch_size shuffle order shuffle_documents repack drop_last tail seed rank world_size weights prefetch resume
    sources stream"""
CURATE = f"""{READ} stages shard_size memory_limit licence normalize language length quality paragraph_dedup
    fuzzy_dedup pii safety decontaminate"""
TRAIN = f"""{READ} algorithm vocab_size alphabet pattern ties min_count special_tokens unknown_token sample seed
    memory_limit"""


def find(name):
    """Ray itself is kept out. It reads its environment on import, and `test_ray.py` has to set that first."""
    if not name.startswith("ray."):
        return pkgutil.resolve_name(f"tokenloom.{name}")
    spec = importlib.util.find_spec("tokenloom.ray")
    module = importlib.util.module_from_spec(spec)
    with mock.patch.dict(sys.modules, ray=SimpleNamespace(is_initialized=lambda: False)):
        spec.loader.exec_module(module)
    return getattr(module, name.removeprefix("ray."))


def assert_takes(function, parameters):
    """Every call that `parameters` allowed binds as it did. New parameters have defaults, and come last."""
    released = inspect.signature(eval(f"lambda {parameters}: None")).parameters.values()
    today = inspect.signature(function).parameters
    for place, old in enumerate(released):
        new = today[old.name]
        assert old.default is Parameter.empty or new.default == old.default, old.name
        assert new.kind in (old.kind, Parameter.POSITIONAL_OR_KEYWORD), old.name
        assert old.kind is Parameter.KEYWORD_ONLY or list(today).index(old.name) == place, old.name
    inspect.signature(function).bind(**{old.name: None for old in released if old.default is Parameter.empty})


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_has_its_parameters_and_defaults(name):
    assert_takes(find(name), FUNCTIONS[name])


def test_the_recorder_has_its_parameters():
    recorder = runpy.run_path(ROOT / "python/tokenloom_recorder.py")["Recorder"]()
    assert_takes(recorder.record, "name, tensor")
    assert_takes(recorder.save, "path")


@pytest.mark.parametrize(
    ("name", "arguments", "keywords", "needed"),
    [
        ("Tokenizer", [], DECLARE, {}),
        ("Store.from_text", ["Warp first, then weft."], TOKENIZE, {}),
        ("Store", ["loom.txt"], STORE, {}),
        ("Loader", ["loom.txt"], LOAD, {}),
        ("prepare", ["loom.txt", "out"], f"{TOKENIZE} shard_size", {}),
        ("curate", ["loom.txt", "out"], CURATE, {"stages": ["normalize"]}),
        ("train_tokenizer", ["loom.txt", "out.json"], TRAIN, {"vocab_size": 260}),
        ("ray.prepare", ["loom.txt", "out"], f"{TOKENIZE} shard_size", {}),
        ("ray.curate", ["loom.txt", "out"], CURATE, {"stages": ["normalize"]}),
    ],
    ids=lambda value: value if isinstance(value, str) and value in FUNCTIONS else "",
)
def test_a_function_takes_its_settings(name, arguments, keywords, needed, tmp_path, monkeypatch):
    """`None` leaves a setting at its default, once its name has been checked."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "loom.txt").write_text(tokenloom.SAMPLE_TEXT)
    function, settings = find(name), dict.fromkeys(keywords.split()) | needed
    with pytest.raises(TypeError, match="unheard_of"):
        function(*arguments, **settings, unheard_of=None)
    if name.startswith("ray."):
        with pytest.raises(RuntimeError, match=r"ray\.init"):
            function(*arguments, **settings)
    else:
        function(*arguments, **settings)


def test_every_name_and_attribute_exists():
    names = "SAMPLE_TEXT Batch Loader PairLoader Store Tokenizer create_dataloader curate prepare train_tokenizer"
    assert set(names.split()) <= set(tokenloom.__all__)
    assert isinstance(tokenloom.__version__, str)
    store = tokenloom.Store.from_text(tokenloom.SAMPLE_TEXT)
    loader = tokenloom.Loader(store)
    batch = "inputs targets position_ids segment_ids cu_seqlens max_seqlen loss_tokens epoch state"
    for value, attributes in [
        (store, "tokenizer token_count info"),
        (store.tokenizer, "name vocab_size bos_id eos_id pad_id unknown_id special_tokens"),
        (loader, "epoch tokenizer"),
        (tokenloom.create_dataloader(tokenloom.SAMPLE_TEXT), "epoch tokenizer"),
        (next(iter(loader)), batch),
    ]:
        assert [name for name in attributes.split() if callable(getattr(value, name))] == []
    assert store.tokenizer.encode_batch(["a"]).keys() >= {"input_ids", "attention_mask", "position_ids", "cut_tokens"}
    for generic in (tokenloom.Batch, tokenloom.Loader, tokenloom.PairLoader):
        assert generic[int]


def test_the_wheel_has_the_command():
    assert (
        "tokenloom" in importlib.metadata.distribution("tokenloom").entry_points.select(group="console_scripts").names
    )
    assert run(sys.executable, "-m", "tokenloom", "encode", "--text", "weft") == "[732,701]\n"


@pytest.mark.parametrize(
    ("place", "rest"),
    [({"epoch": 0, "position": 4}, [[13, 10], [22, 4]]), ({"epoch": 1, "position": 0, "loop_open": True}, [])],
)
def test_a_state_dict_resumes(place, rest):
    fingerprint = {"layout": "blocks", "max_length": 3, "shuffle": True, "order": "torch", "seed": 123, "eos": [False]}
    fingerprint["data"] = [{"documents": 1, "tokens": 25, "hash": "93d799356460bf66"}]
    loader = tokenloom.Loader(
        tokenloom.Store.from_documents([range(1, 26)]), layout="blocks", max_length=3, batch_size=2
    )
    loader.load_state_dict({"format": "tokenloom-state", "version": 1, "fingerprint": fingerprint} | place)
    passes = [[batch.inputs[:, 0].tolist() for batch in loader] for _ in range(2)]
    assert passes == [rest, [[16, 10], [19, 22], [7, 13], [1, 4]]]
