"""The speed-ups of one run as an SVG picture: a bar for each, on a logarithmic axis."""

import math
from html import escape

from benches.report import Figure, number

LABELS_PX, BARS_PX, ROW_PX = 400, 420, 20
BAR, INK = "#2f7ab9", "#222"


def chart(figures: list[Figure]) -> str:
    bars = [(f.name, f.value) for f in figures if f.unit == "x" and f.relation == "≥" and f.target]
    widest = max([10, *(value for _, value in bars)])
    height = ROW_PX * (len(bars) + 3)

    def x(ratio: float) -> int:
        return LABELS_PX + round(BARS_PX * math.log(max(2 * ratio, 1)) / math.log(2 * widest))

    def text(at: int, y: int, anchor: str, words: str) -> str:
        return f'<text x="{at}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'

    parts = [text(x(1), 14, "start", "Times as fast as the peer")]
    for ratio in (tick for tick in (1, 2, 5, 10, 20, 50, 100, 200, 500) if tick <= widest):
        parts += [f'<path d="M{x(ratio)} {ROW_PX}V{height - 30}" stroke="#ddd"/>']
        parts += [text(x(ratio), height - 16, "middle", f"{ratio}x")]
    for row, (name, value) in enumerate(bars, 1):
        top = row * ROW_PX + 4
        parts += [
            text(LABELS_PX - 8, top + 11, "end", name)
            + f'<path d="M{LABELS_PX} {top + 7}H{x(value)}" stroke="{BAR}" stroke-width="13"/>'
            + text(x(value) + 6, top + 11, "start", f"{number(value)}x")
        ]
    size = f'width="{LABELS_PX + BARS_PX + 60}" height="{height}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" fill="{INK}">'
    return "\n".join([opening, f'<rect {size} fill="#fff"/>', *parts, "</svg>\n"])
