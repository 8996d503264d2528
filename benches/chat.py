"""Chat records to ids and masks."""

from collections.abc import Callable, Iterator

from benches.report import Figure
from benches.workbench import Workbench

JOBS: dict[str, Callable[[Workbench], Iterator[Figure]]] = {}
