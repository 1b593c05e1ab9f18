"""Excerpts of the compiler's output, for the lessons to print."""

from __future__ import annotations

import re

from grader.cases import Case
from grader.running import an_a100
from minitri.explain import Explanation


def explain(case: Case) -> Explanation:
    """What each pass did to a case's kernel."""
    with an_a100():
        explanation: Explanation = case.kernel.explain(*case.arguments.values(), **case.options)
    if explanation.error:
        raise explanation.error
    return explanation


def outline(case: Case, after: str, *names: str) -> str:
    """The IR after a pass: its loops and its ops with these names, without their attributes and types."""
    lines = []
    for line, _ in explain(case)[after].lines:
        indent = line[: len(line) - len(line.lstrip())]
        if re.search(r"\b(for|if) %", line):
            lines.append(f"{indent}{'for' if 'for %' in line else 'if'} ...")
        elif re.search(rf"(^ +|= )({'|'.join(names)})\b", line):
            lines.append(re.sub(r" (\{(?!pending|offset|ptx)|: ).*", "", line))
    return "\n".join(lines)
