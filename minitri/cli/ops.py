"""`minitri ops` lists the IR's ops, and `minitri ops NAME` shows one's declaration."""

from __future__ import annotations

import argparse
import textwrap

from minitri.errors import TritonError
from minitri.ir.declarations import Definition, OperandKind
from minitri.ir.ops import DEFINITIONS
from minitri.passes.table import nearest


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", help="the op to show in full")


def _described(kind: OperandKind) -> str:
    count = "" if kind.least == kind.most else f" ({kind.least} to {kind.most or 'any number'})"
    effects = ", ".join(str(each.name).lower().replace("_", " ") for each in kind.effect)
    return kind.description + count + (f"; {effects}" if effects else "")


def _declaration(definition: Definition) -> list[tuple[str, str]]:
    rows = [(f"op.{name}", _described(kind)) for name, kind in definition.operands.items()]
    rows += [("gives", _described(definition.results))] if definition.results.most != 0 else []
    rows += [(f"{name}=", kind.description) for name, kind in definition.required.items()]
    rows += [(f"[{name}=]", kind.description) for name, kind in definition.optional.items()]
    rows += [("traits", ", ".join(str(each.name).lower() for each in definition.traits))] if definition.traits else []
    rows += [("needs", definition.feature.value)] if definition.feature else []
    return [*rows, ("stages", f"{definition.since} to {definition.until}")]


def run(arguments: argparse.Namespace) -> int:
    name = arguments.name
    if name is None:
        for each in DEFINITIONS.values():
            print(textwrap.fill(each.summary, 120, initial_indent=f"{each.name:20}", subsequent_indent=" " * 20))
        return 0
    if name not in DEFINITIONS:
        raise TritonError(f"there is no op {name!r}{nearest(name, DEFINITIONS) or '.'} `minitri ops` lists them")
    print(textwrap.fill(DEFINITIONS[name].summary, 120))
    for label, text in _declaration(DEFINITIONS[name]):
        print(f"  {label:18} {text}")
    return 0
