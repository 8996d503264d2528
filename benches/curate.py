"""Curation beside datatrove."""

from collections.abc import Callable, Iterator

from benches.report import Figure
from benches.workbench import Workbench

JOBS: dict[str, Callable[[Workbench], Iterator[Figure]]] = {}
