"""Compares the IR before a pass with the IR after it: which line became which, and which of its words changed.

A plain diff sees only equal and unequal lines, so a loop put round some ops changes them all. Here indentation does not
count, and two lines are paired if they define one value, or else if they are like ops from one place in the source.
A copy of an op has new numbers for its values, and if nothing else differs it is only *renumbered*.
"""

from __future__ import annotations

import difflib
import html
import itertools
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Literal

import attrs

from minitri.errors import Location

Line = tuple[str, Location | None]
Spans = list[tuple[int, int]]
Kind = Literal["same", "renumbered", "changed", "added", "removed", "moved"]

_AROUND = 2  # unchanged lines shown beside a change
_MOST_PAIRS = 100_000
_DEFINES = re.compile(r"%(?:(\S*)\.)?(\d+)(?:, %\S+)* = ")
_VALUE = re.compile(r"%[\w.$]+")
_DEFINED = re.compile(r"%[\w.$]+(?=(?:, %\S+)* = |: )")
_RECORD = re.compile(r"(?:launch|schedule) \{[^=]*|kernel |#\d+ ")
_WORD = re.compile(r"[%#]?[\w.$]+|\S")
_TINTS = {"-": "#e5484d", "+": "#30a46c"}


@attrs.frozen
class Row:
    """A line's position before and after. A line that moved has a row where it left and a row where it arrived."""

    kind: Kind
    old: int | None
    new: int | None

    @property
    def is_change(self) -> bool:
        return self.kind not in ("same", "renumbered")


def _identity(line: Line) -> Hashable:
    text = line[0].strip()
    if found := _DEFINES.match(text):
        return int(found[2])
    return found[0] if (found := _RECORD.match(line[0])) else (text, line[1])


def _but_for_numbers(line: Line) -> Hashable:
    return re.sub(r"%[\w.$]+|#\d+", "%", line[0].strip()), line[1]


def _but_for_sizes(line: Line) -> Hashable:
    return re.sub(r"%[\w.$]+| ?#\d+|\[[\d, ]*\]", "", line[0].strip()), line[1]


def _op(line: Line) -> Hashable:
    return _DEFINES.sub("", line[0].strip(), count=1).partition(" ")[0], line[1]


def _variable(line: Line) -> Hashable:
    found = _DEFINES.match(line[0].strip())
    return (found[1], line[1]) if found and found[1] else object()


def compare(before: Sequence[Line], after: Sequence[Line]) -> list[Row]:
    if before == after:
        return [Row("same", at, at) for at in range(len(before))]
    stayed = set(map(_identity, before)) & set(map(_identity, after))
    kept = {text.strip() for text, _ in before} & {text.strip() for text, _ in after}

    def has_moved(line: Line) -> bool:
        return isinstance(_identity(line), int) and line[0].strip() in kept

    def loosely(key: Callable[[Line], Hashable]) -> Callable[[Line], Hashable]:
        # A value that is on both sides is no other line's partner.
        return lambda line: object() if isinstance(known := _identity(line), int) and known in stayed else key(line)

    def pair(old: range, new: range, keys: Sequence[Callable[[Line], Hashable]]) -> Iterator[Row]:
        if not (old and new and keys):
            yield from (Row("moved" if has_moved(before[at]) else "removed", at, None) for at in old)
            yield from (Row("moved" if has_moved(after[at]) else "added", None, at) for at in new)
            return
        sides = [keys[0](before[at]) for at in old], [keys[0](after[at]) for at in new]
        # The many like lines of an unrolled loop would take minutes to pair, so difflib may pass over those.
        matcher = difflib.SequenceMatcher(None, *sides, autojunk=len(old) * len(new) > _MOST_PAIRS)
        for kind, start, stop, first, last in matcher.get_opcodes():
            if kind != "equal":
                yield from pair(old[start:stop], new[first:last], keys[1:])
                continue
            for a, b in zip(old[start:stop], new[first:last], strict=True):
                yield Row("same" if before[a][0].strip() == after[b][0].strip() else "changed", a, b)

    keys = _identity, *map(loosely, (_but_for_numbers, _but_for_sizes, _op, _variable))
    return _with_renumbering(list(pair(range(len(before)), range(len(after)), keys)), before, after)


def _with_renumbering(rows: list[Row], before: Sequence[Line], after: Sequence[Line]) -> list[Row]:
    pairs = {
        row: (before[row.old][0].strip(), after[row.new][0].strip())
        for row in rows
        if row.kind == "changed" and row.old is not None and row.new is not None
    }
    names: dict[str, str] = {}
    for old, new in pairs.values():
        was, now = (_DEFINED.findall(text) for text in (old, new))
        names |= dict(zip(was, now, strict=True)) if len(was) == len(now) else {}
    alike = {row for row, (old, new) in pairs.items() if _VALUE.sub(lambda at: names.get(at[0], at[0]), old) == new}
    return [attrs.evolve(row, kind="renumbered") if row in alike else row for row in rows]


def changed_words(old: str, new: str) -> tuple[Spans, Spans]:
    """The stretches of each line that the other lacks."""
    old_words, new_words = (list(_WORD.finditer(text)) for text in (old, new))
    matcher = difflib.SequenceMatcher(None, [word[0] for word in old_words], [word[0] for word in new_words])
    edits = [edit for edit in matcher.get_opcodes() if edit[0] != "equal"]
    return (
        [(old_words[start].start(), old_words[stop - 1].end()) for _, start, stop, _, _ in edits if stop > start],
        [(new_words[first].start(), new_words[last - 1].end()) for _, _, _, first, last in edits if last > first],
    )


def _listed(before: Sequence[Line], after: Sequence[Line], rows: Sequence[Row]) -> Iterator[tuple[str, str, Spans]]:
    """The lines of a unified diff: each with its sign, its text and its changed words."""
    changes = (at for at, row in enumerate(rows) if row.is_change)
    near = {at + distance for at in changes for distance in range(-_AROUND, _AROUND + 1)}
    # The records above the kernel are long, and tell nothing about their neighbours.
    near -= {at for at, row in enumerate(rows) if row.kind == "same" and after[row.new or 0][0][:1].isalpha()}
    old_line = new_line = 1
    for is_shown, group in itertools.groupby(enumerate(rows), lambda numbered: numbered[0] in near):
        hunk = [row for _, row in group]
        old_count = sum(row.old is not None for row in hunk)
        new_count = sum(row.new is not None for row in hunk)
        if is_shown:
            yield "@", f"@ -{old_line},{old_count} +{new_line},{new_count} @@", []
        old_line += old_count
        new_line += new_count
        for row in hunk if is_shown else ():
            old = "" if row.old is None else before[row.old][0]
            new = "" if row.new is None else after[row.new][0]
            if not row.is_change:
                yield " ", new, []
                continue
            words = changed_words(old, new) if row.kind == "changed" else ([], [])
            yield from (side for side in zip("-+", (old, new), words, strict=True) if side[1])


class Diff(str):
    """A unified diff. A notebook shows it in colour, with the changed words marked."""

    _lines: Sequence[tuple[str, str, Spans]] = ()

    @classmethod
    def of(cls, name: str, before: Sequence[Line], after: Sequence[Line], rows: Sequence[Row]) -> Diff:
        lines = list(_listed(before, after, rows))
        heading = [f"--- before {name}", f"+++ after {name}"] if lines else []
        diff = cls("\n".join(heading + [sign + text for sign, text, _ in lines]))
        diff._lines = lines
        return diff

    def _repr_html_(self) -> str:
        # The styles are inline and see-through, so that they touch nothing else in the notebook and suit any theme.
        shown = []
        for sign, text, spans in self._lines:
            tint = _TINTS.get(sign)
            edges = [0, *itertools.chain.from_iterable(spans), len(text)]
            parts = [html.escape(text[start:stop]) for start, stop in itertools.pairwise(edges)]
            parts[1::2] = [f'<b style="background: {tint}55">{part}</b>' for part in parts[1::2]]
            style = f"background: {tint}22" if tint else "opacity: 0.65"
            shown.append(f'<div style="{style}; padding-left: 8ch; text-indent: -8ch">{sign}{"".join(parts)}</div>')
        style = "font: 12px/1.5 monospace; white-space: pre-wrap; overflow-wrap: anywhere"
        return f'<div style="{style}">{"".join(shown) or "Nothing changed."}</div>'
