"""Puts explanations into one HTML file.

The page is data and a script that shows it. The script builds only what is looked at, and sets the user's text as
text, never as markup. Most lines of IR survive most passes, so each is stored once and a pass is a list of numbers.
"""

from __future__ import annotations

import difflib
import html
import json
import os
import re
from collections.abc import Sequence
from importlib import resources
from typing import TYPE_CHECKING, Any

import attrs

from minitri.explain.pictures import draw_all
from minitri.explain.source import NOWHERE, SourceMap
from minitri.explain.summary import SECTIONS
from minitri.explain.trace import Line, Step

if TYPE_CHECKING:
    from minitri.explain.explanation import Explanation

_PARTS = ("listings.js", "layouts.js", "views.js", "page.js")


def render_page(explanations: Sequence[Explanation], title: str = "") -> str:
    folder = resources.files("minitri.explain") / "assets"
    data = json.dumps([_Kernel(each).data() for each in explanations], separators=(",", ":"))
    filling = {
        "title": html.escape(title or ", ".join(dict.fromkeys(each.name for each in explanations))),
        "style": (folder / "page.css").read_text(encoding="utf-8"),
        "script": "\n".join((folder / name).read_text(encoding="utf-8") for name in _PARTS),
        "data": data.replace("<", "\\u003c"),  # so that nothing in it can close its element
    }
    return re.sub(r"\{\{(\w+)\}\}", lambda slot: filling[slot[1]], (folder / "page.html").read_text(encoding="utf-8"))


class _Kernel:
    def __init__(self, explanation: Explanation) -> None:
        self.explanation = explanation
        self.failed_at = getattr(explanation.error, "location", None)
        locations = [location for step in explanation.passes for _, location in step.lines] + [self.failed_at]
        self.source = SourceMap(dict.fromkeys(filter(None, locations)))
        self.pool: dict[Line, int] = {}

    def data(self) -> dict[str, Any]:
        explanation = self.explanation
        place = self.source.place
        steps = [self.step(step) for step in explanation.passes]
        lines = [(text, place(location)) for text, location in self.pool]
        ptx = explanation.ptx.rstrip("\n").split("\n") if explanation.ptx else []
        ptx_places = self.source.places_in_ptx(explanation.ptx)
        used = explanation.resources
        findings = [
            attrs.asdict(each, recurse=False) | {"location": place(each.location), "where": each.place}
            for each in explanation.findings
        ]
        pictures = [
            attrs.asdict(each, recurse=False) | {"location": place(each.location)}
            for each in draw_all(explanation.trace, explanation.numbers, explanation.grid)
        ]
        machine_code = explanation.machine_code
        return {
            "name": explanation.name,
            "configuration": explanation.configuration,
            "grid": explanation.grid,
            "notes": explanation.notes,
            "failedAt": place(self.failed_at),
            "sections": SECTIONS,
            "findings": findings,
            "resources": used and attrs.asdict(used) | {"occupancy": used.occupancy},
            "steps": steps,
            "lines": lines,
            "ptx": [line for line in zip(ptx, ptx_places, strict=False) if not line[0].startswith("  .loc")],
            "sass": [(text, ptx_places[at - 1] if 0 < at <= len(ptx) else NOWHERE) for text, at in machine_code.lines],
            "noSass": machine_code.why_empty,
            "pictures": pictures,
            "rows": [(os.path.basename(file), number, text) for file, number, text in self.source.rows],
            "places": self.source.places,
        }

    def step(self, step: Step) -> dict[str, Any]:
        """`edits` turn the lines of the step before into this one's: (start, stop, the lines that replace those)."""
        old, new = ([self.pool.setdefault(line, len(self.pool)) for line in each] for each in (step.before, step.lines))
        changes = difflib.SequenceMatcher(None, old, new).get_opcodes() if old != new else []
        remarks = {(each.applied, each.message, self.source.place(each.location)): None for each in step.remarks}
        return {
            "name": step.name,
            "explanation": step.explanation,
            "milliseconds": round(step.seconds * 1000, 2),
            "changed": step.changed,
            "edits": [(start, stop, new[first:last]) for kind, start, stop, first, last in changes if kind != "equal"],
            "remarks": list(remarks),
            "error": step.error,
        }
