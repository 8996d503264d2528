"""Text in, training tensors out, with the same numbers as PyTorch.

    loader = tokenloom.create_dataloader(text, batch_size=8, max_length=4, stride=4)
    for inputs, targets in loader:
        ...

Importing it loads neither PyTorch nor numpy. `tokenloom.hf` and `tokenloom.ray` are imported by name.
"""

from tokenloom import _native, _settings
from tokenloom._batch import Batch
from tokenloom._course import create_dataloader, create_dataloader_v1
from tokenloom._curate import curate
from tokenloom._loader import Loader
from tokenloom._objects import Documents
from tokenloom._pieces import Piece
from tokenloom._prepare import prepare
from tokenloom._recorder import Recorder
from tokenloom._split import random_split
from tokenloom._stages import CustomStage
from tokenloom._store import Store
from tokenloom._tokenizer import Tokenizer
from tokenloom._transform import Row
from tokenloom._tutorial import PairLoader
from tokenloom._vocabulary import train_tokenizer
from tokenloom._windows import GPTDatasetV1

__all__ = [
    "SAMPLE_TEXT",
    "Batch",
    "CustomStage",
    "Documents",
    "GPTDatasetV1",
    "Loader",
    "PairLoader",
    "Piece",
    "Recorder",
    "Row",
    "Store",
    "Tokenizer",
    "create_dataloader",
    "create_dataloader_v1",
    "curate",
    "prepare",
    "random_split",
    "train_tokenizer",
]

_settings.spell_out_keywords(Loader.__init__)
_settings.spell_out_keywords(Store.__init__)

__version__: str = _native.VERSION
#: A few pages of prose, to try things on.
SAMPLE_TEXT: str = _native.SAMPLE_TEXT
