"""A tiny model under `Trainer` and `SFTTrainer`. As a program, it runs each case on two ranks."""

import random
from functools import partial
from pathlib import Path

import torch
from tokenizers import Tokenizer, models
from transformers import AutoModelForCausalLM, GPT2Config, LlamaConfig, PreTrainedTokenizerFast, TrainingArguments
from trl import SFTConfig

from ranks import fork_ranks, record
from tokenloom import Loader, Store
from tokenloom.hf import SFTTrainer, Trainer

VOCABULARY, LEARNING_RATE, ACCUMULATED, STEPS = 64, 0.1, 2, 7
#: On two ranks each has an odd number of rows, and an epoch's last step is short.
LAYOUTS = {
    "packed": {"layout": "packed", "packing": "cut"},
    "padded": {"layout": "padded", "tail": "mask"},
    "windows": {"layout": "blocks"},
    "mixture": {"layout": "packed", "packing": "best-fit", "weights": [2, 1]},
}
#: The trainer, the layout, and how the model or the run is special.
CASES = [
    *[("Trainer", layout, "plain") for layout in ("packed", "padded", "mixture")],
    *[("SFTTrainer", layout, "plain") for layout in LAYOUTS],
    ("Trainer", "padded", "mean"),
    ("SFTTrainer", "packed", "mask"),
]
#: These are also resumed: before an epoch's last step, at its end, and within the next.
RESUMED = [
    ("Trainer", "packed", "dropout"),
    ("Trainer", "mixture", "plain"),
    ("SFTTrainer", "padded", "plain"),
    ("SFTTrainer", "mixture", "plain"),
]


def store(documents, seed):
    draw = random.Random(seed)
    return Store.from_documents([draw.choices(range(VOCABULARY), k=draw.randint(2, 12)) for _ in range(documents)])


def training_loader(layout, batch_size=2, **settings):
    documents = 17 if layout == "padded" else 29
    stores = [store(documents, seed) for seed in range(2 if layout == "mixture" else 1)]
    return Loader(stores, max_length=12, batch_size=batch_size, prefetch=8, **LAYOUTS[layout] | settings)


def validation_loader(**settings):
    return Loader(store(9, seed=9), layout="padded", max_length=12, batch_size=2, **settings)


def tiny_model(kind="plain"):
    torch.manual_seed(0)
    sizes = {"vocab_size": VOCABULARY, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    sizes |= {"initializer_range": 0.5, "bos_token_id": 0, "eos_token_id": 0}
    model = AutoModelForCausalLM.from_config(
        GPT2Config(**sizes) if kind == "dropout" else LlamaConfig(**sizes, intermediate_size=32)
    )
    # As older models do, it then gives the mean over its own batch.
    model.accepts_loss_kwargs = kind != "mean"
    return model


def make_trainer(name, folder, loader, kind="plain", validation=None, keywords=(), **settings):
    settings = {
        "use_cpu": True,
        "bf16": False,
        "optim": "sgd",
        "learning_rate": LEARNING_RATE,
        "lr_scheduler_type": "constant",
        "max_grad_norm": 0,
        "gradient_accumulation_steps": ACCUMULATED,
        "max_steps": STEPS,
        "logging_steps": 1,
        "save_steps": 1,
        "disable_tqdm": True,
        "report_to": "none",
    } | settings
    model = tiny_model(kind)
    keywords = {"train_dataset": loader, "eval_dataset": validation, **dict(keywords)}
    keywords |= {"mask": model.dtype} if kind == "mask" else {}
    if name == "Trainer":
        return Trainer(model, TrainingArguments(str(folder), **settings), **keywords)
    words = Tokenizer(models.WordLevel({str(id): id for id in range(VOCABULARY)}, "0"))
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, eos_token="0")
    return SFTTrainer(model, SFTConfig(str(folder), **settings), processing_class=tokenizer, **keywords)


def weights(model):
    return model.get_input_embeddings().weight[:, 0].tolist()


def train(trainer, checkpoint=None):
    """What the loader made, what the trainer logged, and some weights."""
    made, convert = [], trainer._arguments
    trainer._arguments = lambda batch: made.append(batch.inputs.tolist()) or convert(batch)
    trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
    logs = [entry for entry in trainer.state.log_history if "loss" in entry]
    found = {"batches": made.copy(), "losses": [entry["loss"] for entry in logs], "weights": weights(trainer.model)}
    return found | {"last": logs[-1], "validation": trainer.evaluate(validation_loader())["eval_loss"]}


def run_case(name, layout, kind, resumed_steps):
    folder = Path(f"{name}-{layout}-{kind}")
    runs = {0: train(make_trainer(name, folder, training_loader(layout), kind))}
    for step in resumed_steps:
        torch.distributed.barrier()
        trainer = make_trainer(name, "resumed", training_loader(layout), kind, save_strategy="no")
        runs[step] = train(trainer, folder / f"checkpoint-{step}")
    return runs


def main(rank):
    for case in dict.fromkeys(CASES + RESUMED):
        record(" ".join(case), rank, partial(run_case, *case, (2, 3, 4) if case in RESUMED else ()))
    for case, settings in [("whole", {"world_size": 1}), ("other", {"rank": 1 - rank, "world_size": 2})]:
        record(case, rank, make_trainer("Trainer", "refused", training_loader("packed", **settings)).train)
    trainer = make_trainer("Trainer", "predicted", None)
    record("predicted", rank, lambda: int((trainer.predict(validation_loader()).label_ids != -100).sum()))


if __name__ == "__main__":
    fork_ranks(main)
