"""Figures against their targets, as a Markdown table and as JSON."""

import operator
from dataclasses import asdict, dataclass
from typing import Any, Literal

from benches.measure import Series

_RELATIONS = {"≥": operator.ge, "≤": operator.le, "<": operator.lt, "=": operator.eq}


@dataclass
class Figure:
    name: str
    value: float
    unit: str
    relation: Literal["≥", "≤", "<", "="]
    #: None for a figure that is only reported.
    target: float | None
    #: The measurements that the value comes from, in words.
    detail: str
    series: list[Series]

    @property
    def met(self) -> bool:
        return self.target is None or bool(_RELATIONS[self.relation](self.value, self.target))

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"met": self.met}


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def duration(seconds: float) -> str:
    return f"{number(seconds * 1000)} ms" if seconds < 1 else f"{number(seconds)} s"


def speedup(name: str, target: float, ours: Series, *peers: Series, note: str = "") -> Figure:
    """How many times as fast we are as the fastest of `peers`."""
    times = ", ".join(f"{series.name} {duration(series['seconds'])}" for series in (ours, *peers))
    ratio = min(peer["seconds"] for peer in peers) / ours["seconds"]
    return Figure(name, ratio, "x", "≥", target, f"{times}; {note}" if note else times, [ours, *peers])


def table(figures: list[Figure], rounds: int) -> str:
    rows = [["figure", "measured", "target", "met", "from"]]
    for figure in figures:
        fewer = [f"{s.name} ran {len(s.samples)} of {rounds} rounds" for s in figure.series if len(s.samples) < rounds]
        measured = f"{number(figure.value)}{figure.unit}"
        target = "" if figure.target is None else f"{figure.relation} {number(figure.target)}{figure.unit}"
        met = target and ("yes" if figure.met else "NO")
        detail = "; ".join(filter(None, [figure.detail, *fewer]))
        rows.append([figure.name, measured, target, met, detail])
    widths = [max(len(row[column]) for row in rows) for column in range(4)] + [4]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)
