"""A picture, and the little SVG that pictures need. Colours are classes, so that the page's theme chooses them."""

from __future__ import annotations

import html
from typing import Any

import attrs

from minitri.errors import Location

HUES = 8


@attrs.frozen
class Picture:
    kind: str  # 'sectors', 'layout', 'banks', 'memory' or 'timeline'
    title: str
    location: Location | None
    caption: str
    svg: str = ""
    facts: dict[str, Any] = attrs.Factory(dict)  # what it shows, as data


def hue(number: int) -> str:
    return f"hue{number % HUES}"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


class Drawing:
    def __init__(self) -> None:
        self.parts: list[str] = []

    def box(self, x: float, y: float, width: float, height: float, style: str, label: str = "", tip: str = "") -> None:
        """The label is left out if it does not fit. The tip shows when the pointer rests on the box."""
        title = f"<title>{html.escape(tip or label)}</title>" if tip or label else ""
        size = f'x="{x:g}" y="{y:g}" width="{max(width, 1):g}" height="{max(height, 1):g}"'
        self.parts.append(f'<rect {size} rx="2" class="{style}">{title}</rect>')
        if label and len(label) * 6.1 <= width and height >= 11:
            self.text(x + width / 2, y + height / 2 + 3.5, label, "inside middle")

    def text(self, x: float, y: float, text: str, style: str = "") -> None:
        self.parts.append(f'<text x="{x:g}" y="{y:g}" class="{style}">{html.escape(text)}</text>')

    def svg(self, width: float, height: float, description: str) -> str:
        size = f'viewBox="0 0 {width:g} {height:g}" style="max-width: {width * 1.15:g}px"'
        return f'<svg {size} role="img" aria-label="{html.escape(description)}">{"".join(self.parts)}</svg>'
