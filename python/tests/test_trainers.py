"""transformers' `Trainer` and TRL's `SFTTrainer` on loaders, beside a plain loop that takes the mean over tokens."""

import shutil
from itertools import islice

import datasets
import pytest
import torch
import transformers
from ranks import launch
from ranks.with_trainers import (
    ACCUMULATED,
    CASES,
    LEARNING_RATE,
    RESUMED,
    STEPS,
    make_trainer,
    store,
    tiny_model,
    train,
    training_loader,
    validation_loader,
    weights,
)
from support import blocks, python, write_records

from tokenloom import Loader, Store
from tokenloom.hf import model_arguments

BOTH = pytest.mark.parametrize("name", ["Trainer", "SFTTrainer"])
pytestmark = pytest.mark.filterwarnings("ignore:`return_outputs=True`")


@pytest.fixture(autouse=True)
def no_telemetry(monkeypatch):
    """TRL reports each trainer that is made, unless this is set."""
    monkeypatch.setenv("CI", "1")


@pytest.fixture(autouse=True)
def one_thread():
    """On tensors so small, threads only wait for each other, and on a busy machine for long."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    return folder, launch("with_trainers", folder)


def mean_loss(model, batches):
    total = 0
    for batch in batches:
        logits = model(**model_arguments(batch)).logits
        total += torch.nn.functional.cross_entropy(logits.transpose(1, 2), batch.targets, reduction="sum")
    return total / sum(batch.loss_tokens for batch in batches)


def steps_of(layout, ranks):
    """Each step's batches, rank by rank. An epoch's last step takes what is left."""
    loaders = [training_loader(layout, rank=rank, world_size=ranks) for rank in range(ranks)]
    while True:
        epoch = [iter(loader) for loader in loaders]
        while (step := [list(islice(batches, ACCUMULATED)) for batches in epoch])[0]:
            yield step


def assert_is_the_plain_loop(found, layout, ranks):
    model, losses = tiny_model(), []
    optimizer = torch.optim.SGD(model.parameters(), LEARNING_RATE)
    for step in islice(steps_of(layout, ranks), STEPS):
        loss = mean_loss(model, [batch for batches in step for batch in batches])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    assert found["losses"] == pytest.approx(losses, rel=1e-4)
    assert found["weights"] == pytest.approx(weights(model), abs=1e-4)
    assert found["validation"] == pytest.approx(mean_loss(model, list(validation_loader())).item(), rel=1e-4)


@pytest.mark.parametrize("case", CASES, ids=" ".join)
def test_on_two_ranks_the_loss_is_the_mean_over_tokens(two_ranks, case):
    for runs in two_ranks[1][" ".join(case)]:
        assert_is_the_plain_loop(runs["0"], case[1], ranks=2)
        assert case[0] == "Trainer" or 0 < runs["0"]["last"]["num_tokens"] <= STEPS * ACCUMULATED * 4 * 12


@pytest.mark.parametrize("case", RESUMED, ids=" ".join)
def test_two_ranks_resume_exactly_and_make_no_batch_twice(two_ranks, case):
    steps = list(islice(steps_of(case[1], ranks=2), STEPS))
    assert case[1] == "mixture" or (len(steps[2][0]), steps[3][0][0].epoch) == (1, 1)
    for rank, runs in enumerate(two_ranks[1][" ".join(case)]):
        assert len(runs) == 4
        for done, found in runs.items():
            assert found["batches"] == [batch.inputs.tolist() for step in steps[int(done) :] for batch in step[rank]]
            assert (found["losses"], found["weights"]) == (runs["0"]["losses"], runs["0"]["weights"])


def test_one_rank_takes_over_from_two(two_ranks, tmp_path):
    folder, found = two_ranks
    trainer = make_trainer("Trainer", tmp_path, training_loader("padded", batch_size=4))
    resumed = train(trainer, folder / "Trainer-padded-plain/checkpoint-2")
    assert resumed["losses"] == pytest.approx(found["Trainer padded plain"][0]["0"]["losses"], rel=1e-4)


def test_two_ranks_refuse_a_wrong_share_and_predict_each_target_once(two_ranks):
    _, found = two_ranks
    assert all("`world_size`" in refusal for refusal in found["whole"] + found["other"])
    assert found["predicted"] == [sum(batch.loss_tokens for batch in validation_loader())] * 2


@BOTH
def test_on_one_rank_the_loss_is_the_mean_over_tokens(tmp_path, name):
    loader = training_loader("packed")
    next(iter(loader))  # A look at the data costs no epoch.
    settings = {"eval_strategy": "steps", "eval_steps": 2, "save_strategy": "no"}
    trainer = make_trainer(name, tmp_path, loader, validation={"held": validation_loader(), "seen": loader}, **settings)
    trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    found = {"losses": losses, "weights": weights(trainer.model), "validation": trainer.evaluate()["eval_held_loss"]}
    assert_is_the_plain_loop(found, "packed", ranks=1)


@pytest.mark.parametrize(("batch_size", "accumulated"), [(1, 3), (3, 2), (5, 1)])
def test_with_other_rows_a_step_an_epoch_still_has_each_row_once(tmp_path, batch_size, accumulated):
    def rows(batches):
        return [row for batch in batches for row in batch]

    before = train(make_trainer("Trainer", tmp_path, training_loader("padded"), max_steps=2))
    loader = training_loader("padded", batch_size=batch_size)
    trainer = make_trainer("Trainer", tmp_path, loader, gradient_accumulation_steps=accumulated, max_steps=12)
    after = train(trainer, tmp_path / "checkpoint-2")
    unbroken = training_loader("padded")
    expected = rows(batch.inputs.tolist() for _ in range(2) for batch in unbroken)
    assert rows(before["batches"] + after["batches"])[: len(expected)] == expected


def test_with_other_rows_a_step_a_run_still_goes_to_its_end(tmp_path):
    def trainer(batch_size, **settings):
        loader = training_loader("padded", batch_size=batch_size)
        return make_trainer("Trainer", tmp_path, loader, gradient_accumulation_steps=1, **settings)

    trainer(9, max_steps=3).train()
    assert trainer(2, max_steps=12).train(str(tmp_path / "checkpoint-3")).global_step == 12

    trainer(2, max_steps=6).train()
    longer = trainer(9, max_steps=-1, num_train_epochs=2)
    longer.train(str(tmp_path / "checkpoint-6"))
    assert longer.train_dataset.state_dict()["epoch"] == 2


def test_a_checkpoint_in_the_midst_of_a_step_goes_back_to_its_start(tmp_path):
    class Interrupt(transformers.TrainerCallback):
        def on_pre_optimizer_step(self, args, state, control, **_):
            if state.global_step == 2:
                trainer._save_checkpoint(trainer.model, None)

    trainer = make_trainer("Trainer", tmp_path, training_loader("packed"), save_strategy="no")
    trainer.add_callback(Interrupt)
    unbroken = train(trainer)
    resumed = train(make_trainer("Trainer", tmp_path, training_loader("packed")), tmp_path / "checkpoint-2")
    assert resumed["weights"] == unbroken["weights"]


def test_a_checkpoints_state_is_one_like_any_other(tmp_path):
    unbroken = train(make_trainer("Trainer", tmp_path, training_loader("packed")))
    loader = training_loader("packed", resume=tmp_path / "checkpoint-6/loader_state.json")
    rest = train(make_trainer("Trainer", tmp_path / "next", loader))["batches"]
    assert rest[:ACCUMULATED] == unbroken["batches"][-ACCUMULATED:]

    other, checkpoint = training_loader("packed", seed=5), tmp_path / "checkpoint-2"
    with pytest.raises(ValueError, match=r"loader_state\.json: .*seed.*ignore_data_skip"):
        train(make_trainer("Trainer", tmp_path, other), checkpoint)
    (checkpoint / "loader_state.json").unlink()
    with pytest.raises(ValueError, match=r"has no loader_state\.json.*ignore_data_skip"):
        train(make_trainer("Trainer", tmp_path, other), checkpoint)
    afresh = train(make_trainer("Trainer", tmp_path, other, ignore_data_skip=True), checkpoint)
    assert afresh["batches"][0] == next(iter(training_loader("packed", seed=5))).inputs.tolist()


@pytest.mark.parametrize(("name", "kind"), [("Trainer", "plain"), ("Trainer", "mean"), ("SFTTrainer", "plain")])
def test_a_step_with_no_target_changes_nothing(tmp_path, name, kind):
    loader = Loader(Store.from_documents([[1]] * 4 + [[1, 2]]), layout="padded", batch_size=2, shuffle=False)
    found = train(make_trainer(name, tmp_path, loader, kind, max_steps=1, logging_nan_inf_filter=False))
    assert (found["losses"], found["weights"]) == ([0], weights(tiny_model()))


@BOTH
def test_a_stream_and_metrics_batch_by_batch(tmp_path, name):
    def stream():
        texts = write_records(tmp_path / "digits.jsonl", [{"text": "1+2"}] * 6)
        return Loader(texts, stream=True, layout="padded", max_length=4, batch_size=2, eos=False, pad_id=0)

    ends = []
    keywords = {"compute_metrics": lambda _, compute_result: ends.append(compute_result) or {}}
    trainer = make_trainer(name, tmp_path, stream(), validation=stream(), keywords=keywords, batch_eval_metrics=True)
    assert trainer.train().global_step == STEPS
    assert trainer.evaluate()["eval_loss"] == pytest.approx(mean_loss(trainer.model, list(stream())).item(), rel=1e-5)
    assert ends == [False, False, True]


@BOTH
def test_with_a_dataset_it_is_the_librarys_own(tmp_path, name):
    rows = datasets.Dataset.from_list([{"input_ids": [row, 5, 9], "labels": [row, 5, 9]} for row in range(8)])
    ours = make_trainer(name, tmp_path, rows, max_steps=2)
    theirs = type(ours).__bases__[-1](
        tiny_model(), ours.args, train_dataset=rows, processing_class=ours.processing_class
    )
    assert ours.train().training_loss == theirs.train().training_loss
    assert not list(tmp_path.glob("*/loader_state.json"))


def test_trl_evaluates_a_model_with_experts_alike_before_and_after_training(tmp_path):
    plain = make_trainer("SFTTrainer", tmp_path, training_loader("padded"), learning_rate=0.0, max_steps=1)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 2}
    config = transformers.MixtralConfig(vocab_size=64, num_hidden_layers=1, router_aux_loss_coef=0.5, **sizes)
    model = transformers.AutoModelForCausalLM.from_config(config)
    trainer = type(plain)(model, plain.args, None, plain.train_dataset, processing_class=plain.processing_class)
    before = trainer.evaluate(validation_loader())["eval_loss"]
    trainer.train()
    assert trainer.evaluate(validation_loader())["eval_loss"] == pytest.approx(before)


def test_what_cannot_work_is_refused(tmp_path):
    with pytest.raises(ValueError, match="a mixture never ends"):
        make_trainer("Trainer", tmp_path, None).evaluate(training_loader("mixture"))
    with pytest.raises(ValueError, match="max_steps"):
        make_trainer("SFTTrainer", tmp_path, training_loader("mixture"), max_steps=-1).train()
    with pytest.raises(ValueError, match="'numpy'"):
        make_trainer("Trainer", tmp_path, Loader(store(99, seed=0), layout="padded", tensors="numpy")).train()
    with pytest.raises(ValueError, match="leave out `assistant_only_loss`"):
        make_trainer("SFTTrainer", tmp_path, training_loader("packed"), assistant_only_loss=True)

    (template := tmp_path / "chat.jinja").write_text("{% for m in messages %}{{ m.content }}<|endoftext|>{% endfor %}")
    pairs = write_records(tmp_path / "pairs.jsonl", [{"prompt": "1", "chosen": "2", "rejected": "3"}])
    with pytest.raises(ValueError, match="rejected answers"):
        make_trainer("Trainer", tmp_path, Loader(pairs, chat=True, pairs=True, chat_template=template)).train()


def test_a_mask_is_not_taken_for_a_count_of_tokens(tmp_path):
    settings = {"max_steps": 1, "include_num_input_tokens_seen": "non_padding"}
    trainer = make_trainer("Trainer", tmp_path, training_loader("packed"), "mask", **settings)
    trainer.train()
    assert 0 < trainer.state.num_input_tokens_seen <= ACCUMULATED * 2 * 12


def test_the_manuals_page(corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(corpus, "corpus.jsonl")
    exec(blocks("trainers.md", "python"), {})


def test_neither_library_is_imported_unasked():
    assert (
        python("import sys; from tokenloom.hf import *; print({'transformers', 'trl'} & {*sys.modules})") == "set()\n"
    )
