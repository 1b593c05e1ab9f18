"""Moves instructions into the seldom-run code that alone needs them.

A ragged access has a slow path, with a mask and an address for each element. Those are written where the IR computes
them, and ptxas leaves them there, so that the quick path pays for them too.

    setp.lt.s32 %p7, %r9, %r1;                  @!%p3 bra $seldom_0;
    @!%p3 bra $seldom_0;                =>      setp.lt.s32 %p7, %r9, %r1;
    @%p7 st.global.b16 [%d4+2], %h1;            @%p7 st.global.b16 [%d4+2], %h1;
    $seldom_0:                                  $seldom_0:
"""

from __future__ import annotations

import collections
import re

from minitri.ptxgen.writer import Line, Register

SELDOM = "seldom"  # the purpose of the label at the end of such code
_MOVABLE = re.compile(r"(setp\.\w+|add|sub|mul\.\w+|shl|and|or|xor|not|cvt\.[su]64)\.(pred|[sub](32|64)) ")


def sunk(lines: list[Line]) -> list[Line]:
    branches = [at for at, line in enumerate(lines) if line.text[0] == "@" and f" bra ${SELDOM}_" in line.text]
    if not branches:
        return lines
    mentions = collections.Counter(register for line in lines for register in line.registers)
    lines = list(lines)
    start = 0
    for branch in branches:
        label = f"{lines[branch].text.rpartition(' ')[2].removesuffix(';')}:"
        end = next(at for at in range(branch, len(lines)) if lines[at].text == label)
        inside = collections.Counter(register for line in lines[branch + 1 : end] for register in line.registers)
        lines[start : branch + 1] = _around_the_branch(lines[start : branch + 1], inside, mentions)
        start = end + 1
    return lines


def _around_the_branch(
    lines: list[Line], inside: collections.Counter[Register], mentions: collections.Counter[Register]
) -> list[Line]:
    """The last line is the branch. It goes back as far as the last label, since a loop may start there."""
    staying: list[Line] = []
    moved: list[Line] = []
    assigned: set[Register] = set()  # by the lines that a move would pass
    for at in reversed(range(len(lines))):
        line = lines[at]
        if line.text.endswith(":"):
            return [*lines[: at + 1], *staying[::-1], *moved[::-1]]
        is_needed_only_inside = len(line.defined) == 1 and mentions[line.defined[0]] == inside[line.defined[0]] + 1
        if is_needed_only_inside and _MOVABLE.match(line.text) and assigned.isdisjoint(line.registers):
            moved.append(line)
            inside.update(line.registers)
        else:
            staying.append(line)
            assigned.update(line.defined or (() if _only_reads(line) else line.registers))
    return [*staying[::-1], *moved[::-1]]


def _only_reads(line: Line) -> bool:
    return re.match(r"(@\S+ )?(st\.|bra )", line.text) is not None
