"""Draws the comparison's ratios as bars, on a logarithmic scale since they span two orders of magnitude."""

import math
from html import escape
from typing import NamedTuple

LEFT, TOP, ROW, PER_DECADE, WIDTH = 370, 36, 25, 200, 880


class Bar(NamedTuple):
    label: str
    ratio: float


def place(ratio: float) -> int:
    return LEFT + round(PER_DECADE * math.log10(max(ratio, 1)))


def draw(title: str, bars: list[Bar]) -> str:
    bottom = TOP + ROW * len(bars)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 24}" font-family="sans-serif" '
        'font-size="13">',
        f"<title>{escape(title)}</title>",
        '<rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="{LEFT}" y="20" font-weight="bold">{escape(title)}</text>',
    ]
    for tick in 1, 2, 5, 10, 20, 50, 100:
        parts.append(f'<path d="M{place(tick)} {TOP - 4}V{bottom}" stroke="#ddd"/>')
        parts.append(f'<text x="{place(tick)}" y="{bottom + 15}" text-anchor="middle" fill="#555">{tick}</text>')
    for row, (label, ratio) in enumerate(bars):
        y = TOP + ROW * row
        parts += [
            f'<text x="{LEFT - 10}" y="{y + 14}" text-anchor="end">{escape(label)}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{place(ratio) - LEFT}" height="18" fill="#0b6e66"/>',
            f'<text x="{place(ratio) + 7}" y="{y + 14}">{ratio:.1f}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
