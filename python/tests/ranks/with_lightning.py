"""Lightning's Trainer and Fabric, which start their own processes after the loaders are made.

With the argument `ddp` the script is run again as the second rank. With `ddp_fork` the loaders are inherited.
"""

import sys
from functools import partial
from pathlib import Path

import lightning
import torch
from torch.utils.data import DataLoader

from ranks import numbered_loader, numbers, record


class Recorder(lightning.LightningModule):
    def __init__(self, case):
        super().__init__()
        self.case, self.weight = case, torch.nn.Parameter(torch.ones(1))
        self.trained, self.validated = {}, {}

    def training_step(self, batch):
        self.trained.setdefault(self.current_epoch, []).append(numbers(batch))
        return self.weight.sum()

    def validation_step(self, batch):
        if not self.trainer.sanity_checking:
            self.validated.setdefault(self.current_epoch, []).append(numbers(batch))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

    def on_train_end(self):
        record(f"{self.case} training", self.global_rank, lambda: list(self.trained.values()))
        record(f"{self.case} validation", self.global_rank, lambda: list(self.validated.values()))


def make_trainer(folder, every_n_train_steps=None, **settings):
    saver = lightning.pytorch.callbacks.ModelCheckpoint(
        folder, "{step}", save_top_k=-1, every_n_train_steps=every_n_train_steps
    )
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return lightning.Trainer(accelerator="cpu", callbacks=saver, **quiet, **settings)


def loop(fabric, loaders):
    def two_epochs(loader):
        batches = fabric.setup_dataloaders(loader) if isinstance(loader, DataLoader) else loader
        epochs = [[numbers(batch) for batch in batches] for _ in range(2)]
        assert len(batches) == len(epochs[0])
        return epochs

    for case, loader in loaders.items():
        record(f"fabric {case}", fabric.global_rank, partial(two_epochs, loader))


def meet_in(name):
    torch.distributed.init_process_group = partial(INIT, init_method=f"file://{Path.cwd()}/{name}.group")


if __name__ == "__main__":
    INIT = torch.distributed.init_process_group
    strategy = sys.argv[1]
    fabric = lightning.Fabric(accelerator="cpu", devices=2, strategy=strategy)
    for_fabric = {
        "itself": numbered_loader(),
        "wrapped": DataLoader(numbered_loader(), batch_size=None),
        "workers": DataLoader(numbered_loader(), batch_size=None, num_workers=2),
        "sized": numbered_loader(world_size=2),
        "whole": numbered_loader(world_size=1),
        "ranked": numbered_loader(rank=fabric.global_rank, world_size=fabric.world_size),
        "missized": numbered_loader(world_size=3),
    }
    for_trainer = {"itself": numbered_loader(), "wrapped": DataLoader(numbered_loader(), batch_size=None)}
    for case, loader in for_trainer.items():
        meet_in(case)
        two_ranks = {"devices": 2, "strategy": strategy}
        make_trainer(case, max_epochs=2, **two_ranks).fit(Recorder(case), loader, numbered_loader())
    meet_in("fabric")
    fabric.launch(loop, for_fabric)
