"""A `Loader`'s subsets and samplers beside PyTorch's. `tests/torch/orders.rs` has many more cases of each."""

import pickle

import numpy as np
import pytest
import torch
from torch.utils import data

from tokenloom import Loader, Store, random_split

ROWS, SEED = 23, 7
WEIGHTS = torch.linspace(0, 3, ROWS)
#: Our settings, and from a dataset and a generator the arguments of the `DataLoader` that they stand for.
CASES = {
    "generator": ({"order": "torch-generator"}, lambda rows, g: {"shuffle": True, "generator": g}),
    "replacement": ({"replacement": True}, lambda rows, g: {"sampler": data.RandomSampler(rows, True)}),
    "sampler's generator": (
        {"order": "torch-sampler", "replacement": True, "num_samples": 40},
        lambda rows, g: {"sampler": data.RandomSampler(rows, True, 40, g)},
    ),
    "weights": ({"row_weights": WEIGHTS}, lambda rows, g: {"sampler": data.WeightedRandomSampler(WEIGHTS, ROWS)}),
    "weights, each once": (
        {"order": "torch-sampler", "row_weights": WEIGHTS.numpy(), "replacement": False, "num_samples": 9},
        lambda rows, g: {"sampler": data.WeightedRandomSampler(WEIGHTS, 9, False, g)},
    ),
    "subset": (
        {"subset": range(3, 20, 2)},
        lambda rows, g: {"dataset": data.Subset(rows, range(3, 20, 2)), "shuffle": True},
    ),
}


def loader_of(**settings):
    """Row i holds the id i."""
    store = Store.from_documents([range(ROWS + 1)])
    return Loader(store, layout="blocks", max_length=1, batch_size=4, seed=SEED, **settings)


@pytest.mark.parametrize("case", CASES)
def test_every_epoch_is_pytorchs_and_resumes_at_every_step(case):
    settings, arguments = CASES[case]
    torch.manual_seed(SEED)
    given = {"dataset": range(ROWS)} | arguments(range(ROWS), torch.Generator().manual_seed(SEED))
    ours, theirs = loader_of(**settings), data.DataLoader(**given, batch_size=4)
    batches, expected = [[batch for _ in range(3) for batch in loader] for loader in (ours, theirs)]
    expected = [batch.tolist() for batch in expected]
    assert (len(ours), ours.row_count) == (len(theirs), ROWS)
    assert [batch.indices for batch in batches] == [batch.inputs[:, 0].tolist() for batch in batches] == expected
    for step, batch in enumerate(batches, 1):
        resumed = loader_of(**settings)
        resumed.load_state_dict(batch.state)
        assert [batch.indices for _ in range(resumed.epoch, 3) for batch in resumed] == expected[step:]


@pytest.mark.parametrize("lengths", [[20, 3], [0.7, 0.2, 0.1], [1 / 3] * 3, np.array([0.5, 0.5]), [1]])
def test_random_split_is_pytorchs(lengths):
    parts = data.random_split(range(ROWS), lengths, torch.Generator().manual_seed(-SEED))
    assert random_split(ROWS, lengths, -SEED) == [part.indices for part in parts]


def test_a_pickled_batch_keeps_its_indices():
    batch = next(iter(loader_of(subset=[9, 2], shuffle=False)))
    assert pickle.loads(pickle.dumps(batch)).indices == [9, 2]


def test_an_empty_subset_is_not_all_rows_and_pytorchs_objects_get_advice():
    with pytest.raises(ValueError, match="the subset has no row"):
        loader_of(subset=[])
    with pytest.raises(TypeError, match="torch-generator"):
        loader_of(generator=torch.Generator())
