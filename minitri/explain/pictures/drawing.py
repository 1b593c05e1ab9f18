"""A picture, and the little SVG that pictures need. Colours are classes, so that the page's theme chooses them."""

from __future__ import annotations

import html
from typing import Any

import attrs

from minitri.errors import Location

HUES = 8


@attrs.frozen
class Picture:
    kind: str  # 'programs', 'sectors', 'layout', 'banks', 'memory' or 'timeline'
    title: str
    location: Location | None
    caption: str
    panels: tuple[str, ...] = ()  # SVG, side by side where there is room. With none, the page draws the facts
    facts: dict[str, Any] = attrs.Factory(dict)  # what it shows, as data
    legend: tuple[tuple[str, str], ...] = ()  # the styles of some boxes, and what they mean


def hue(number: int) -> str:
    return f"hue{number % HUES}"


LANES = "hue0 hue1 hue2"  # in a legend, these stand for all the colours


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


class Drawing:
    def __init__(self) -> None:
        self.parts: list[str] = []

    def box(self, x: float, y: float, width: float, height: float, style: str, *labels: str, tip: str = "") -> None:
        """It gets the first of the labels that fits. The tip shows when the pointer rests on the box."""
        title = f"<title>{html.escape(tip or labels[0])}</title>" if tip or labels else ""
        size = f'x="{x:g}" y="{y:g}" width="{max(width, 1):g}" height="{max(height, 1):g}"'
        self.parts.append(f'<rect {size} rx="2" class="{style}">{title}</rect>')
        if height >= 11 and (label := next((each for each in labels if len(each) * 6.1 <= width), "")):
            self.text(x + width / 2, y + height / 2 + 3.5, label, "inside middle")

    def line(self, x: float, y: float, to_x: float, to_y: float) -> None:
        self.parts.append(f'<path d="M{x:g} {y:g}L{to_x:g} {to_y:g}" class="axis"/>')

    def upright(self, x: float, y: float, text: str) -> None:
        """The title of a vertical axis, centred on a point."""
        turned = f'transform="translate({x:g} {y:g}) rotate(-90)"'
        self.parts.append(f'<text {turned} class="middle">{html.escape(text)}</text>')

    def text(self, x: float, y: float, text: str, style: str = "") -> None:
        self.parts.append(f'<text x="{x:g}" y="{y:g}" class="{style}">{html.escape(text)}</text>')

    def svg(self, width: float, height: float, description: str) -> str:
        # On a narrow screen it scrolls, since its text could not be read if it shrank much.
        size = f'viewBox="0 0 {width:g} {height:g}" style="width: {width * 1.15:g}px; min-width: {width * 0.87:g}px"'
        return f'<svg {size} role="img" aria-label="{html.escape(description)}">{"".join(self.parts)}</svg>'
