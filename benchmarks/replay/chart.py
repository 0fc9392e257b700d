"""The README's chart. It paints its own background, so it reads on any page, and follows a dark theme where it can."""

from collections.abc import Iterator, Mapping
from html import escape

from benchmarks.replay.designs import Entrant
from benchmarks.replay.episodes import OF_THE_TRACE, OF_WORKING_NODES, Kind
from benchmarks.replay.play import Score
from benchmarks.replay.report import say_hours
from benchmarks.replay.targets import Scores, cost

_TITLE = "What each kind of failure costs (modelled)"
_SUBTITLE = "Failed GPU node-hours billed, or working nodes destroyed. Shorter is better. Each panel has its own scale."
_CREDIT = "* From the InfiniteHBD trace (Shou et al., 2025). The rest are assumed, as is the GPU power metric."
_STYLE = """
text { font-size: 14px; font-family: system-ui, -apple-system, 'Segoe UI', Arial, sans-serif; fill: #1f2328 }
.title { font-size: 19px } .title, .strong { font-weight: 600 } .note { font-size: 12px; fill: #59636e }
.card { fill: #fff; stroke: #d1d9e0 }
.karpenter { fill: #c8d1da } .count_alarm { fill: #818b98 } .defaults { fill: #80ccff } .recommended { fill: #0969da }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .note { fill: #9198a1 }
  .card { fill: #0d1117; stroke: #3d444d }
  .karpenter { fill: #3d444d } .count_alarm { fill: #9198a1 } .defaults { fill: #1b4b91 } .recommended { fill: #58a6ff }
}
"""
_COLUMNS, _MARGIN, _TOP, _ROW = 3, 24, 96, 16
_PANEL_WIDTH, _PANEL_HEIGHT, _LONGEST_BAR = 256, 100, 150
_WIDTH = 2 * _MARGIN + _COLUMNS * _PANEL_WIDTH


def draw(scores: Scores) -> str:
    """The legend takes the first panel's place."""
    height = _TOP + (len(scores) // _COLUMNS + 1) * _PANEL_HEIGHT + 18
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" viewBox="0 0 {_WIDTH} {height}">',
        f"<title>{_TITLE}</title>",
        f"<style>{_STYLE}</style>",
        f'<rect class="card" x="0.5" y="0.5" width="{_WIDTH - 1}" height="{height - 1}" rx="8"/>',
        _text(_MARGIN, 38, _TITLE, "title"),
        _text(_MARGIN, 59, _SUBTITLE, "note"),
    ]
    for row, entrant in enumerate(Entrant, start=1):
        lines += _bar(_MARGIN, _TOP + row * _ROW, entrant, 24, entrant)
    for index, (kind, of_kind) in enumerate(scores.items(), start=1):
        row, column = divmod(index, _COLUMNS)
        lines += _panel(_MARGIN + column * _PANEL_WIDTH, _TOP + row * _PANEL_HEIGHT, kind, of_kind)
    return "\n".join([*lines, _text(_MARGIN, height - 18, _CREDIT, "note"), "</svg>", ""])


def _panel(x: int, y: int, kind: Kind, scores: Mapping[Entrant, Score]) -> Iterator[str]:
    yield _text(x, y, kind + " *" * (kind in OF_THE_TRACE), "strong")
    counts_nodes = kind in OF_WORKING_NODES
    values = {entrant: cost(kind, score) for entrant, score in scores.items()}
    for row, (entrant, value) in enumerate(values.items(), start=1):
        width = round(_LONGEST_BAR * value / max(1, *values.values()))
        label = f"{value:,} destroyed" if counts_nodes else f"{say_hours(value)} h"
        yield from _bar(x, y + row * _ROW, entrant, width, label)


def _bar(x: int, y: int, entrant: Entrant, width: int, label: str) -> Iterator[str]:
    yield f'<rect class="{entrant.name.lower()}" x="{x}" y="{y - 8}" width="{width}" height="13"/>'
    yield _text(x + width + 6, y + 3, label, "note")


def _text(x: int, y: int, words: str, style: str) -> str:
    return f'<text class="{style}" x="{x}" y="{y}">{escape(words, quote=False)}</text>'
