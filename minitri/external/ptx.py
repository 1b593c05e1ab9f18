"""Cuts a module of PTX into its functions and variables. What is inside a function is left to ptxas."""

from __future__ import annotations

import re
from typing import Literal

from minitri.errors import LinkError
from minitri.external.symbols import Library, Signature, Slot, Symbol

NAME = r"[A-Za-z_$][\w$]*"
MENTION = re.compile(rf"(?<![\w$%.:]){NAME}(?![\w$.])", re.ASCII)
"""A name as an operand has it. An opcode has a dot after it, and a special register a sign before."""

_COMMENT = re.compile(r'("[^"\n]*")|//[^\n]*|/\*(.*?)\*/', re.DOTALL)
_LINE_NUMBERS = re.compile(r"\.(?:loc|file)[ \t]+\d[^\n]*")
_ITEM = re.compile(
    rf"""\s*(?P<item>
      \.version\s+(?P<version>\d+\.\d+)
    | \.target\s+(?P<target>\w+(?:\s*,\s*\w+)*)
    | \.address_size\s+(?P<address_size>\d+)
    | \.section[^{{]*\{{[^}}]*\}} | \.(?:pragma|alias)[^;]*; | ;
    | (?P<header>(?:\.(?:visible|weak|extern)\s+)?\.(?P<role>func|entry)\b\s*(?:\((?P<results>[^)]*)\))?\s*
        (?P<function>{NAME})\s*(?:\((?P<parameters>[^)]*)\))?(?:\.pragma[^;]*;|[^{{;])*+)(?P<end>[{{;])
    | (?:\.(?:attribute\s*\([^)]*\)|\w+)\s*(?:\d+\s+)?)++(?P<variables>{NAME}[^;=]*)(?:=[^;]*)?;
    )""",
    re.VERBOSE | re.ASCII,
)
_SLOT = re.compile(
    r"\s*\.(?:param|reg)\s*(?:\.align\s+(?P<alignment>\d+)\s*)?\.(?P<type>[busf](?P<bits>\d+))\b"
    r"(?:\s*\.(?:align\s+\d+|\w+))*\s*[\w$%]+\s*(?:\[\s*(?P<count>\d+)\s*\])?\s*"
)
_BRACE = re.compile(r"[{}]")


def is_ptx(text: str) -> bool:
    return _bare(text).lstrip().startswith(".version")


def _bare(text: str) -> str:
    """Without comments and the source's line numbers, and with every line where it was."""
    return _LINE_NUMBERS.sub(
        "", _COMMENT.sub(lambda match: match[1] or " " + "\n" * (match[2] or "").count("\n"), text)
    )


def read(path: str, digest: str, text: str) -> Library:
    text = _bare(text).rstrip()
    symbols: dict[str, Symbol] = {}
    declared: dict[str, str] = {}
    directives: dict[str, str] = {}
    line = 1
    position = 0
    while position < len(text):
        match = _ITEM.match(text, position)
        start = match.start("item") if match else len(text) - len(text[position:].lstrip())
        line += text.count("\n", position, start)
        if match is None:
            found = text[start : start + 60].partition("\n")[0]
            raise LinkError(f"{path}:{line}: expected a function, a variable or a directive of PTX, not {found!r}")
        position = _end_of_body(text, match.end(), f"{path}:{line}") if match["end"] == "{" else match.end()
        item = text[start:position]
        directives |= {name: match[name] for name in ("version", "target", "address_size") if match[name]}
        if match["end"] == ";" or item.startswith(".extern"):
            declared |= dict.fromkeys(_names(match), item)
        else:
            symbols |= {name: _symbol(name, match, item, line) for name in _names(match)}
        line += item.count("\n")
    if not {"version", "target"} <= directives.keys() or directives.get("address_size") != "64":
        raise LinkError(f"{path} must begin with lines like `.version 8.0`, `.target sm_80` and `.address_size 64`")
    return Library(
        path,
        digest,
        "ptx",
        symbols=symbols,
        imports={name: item for name, item in declared.items() if name not in symbols},
        target=directives["target"].partition(",")[0].strip(),
        version=tuple(map(int, directives["version"].split("."))),
    )


def _end_of_body(text: str, start: int, place: str) -> int:
    depth = 1
    for brace in _BRACE.finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.end()
    raise LinkError(f"{place}: the file ends inside this function")


def _names(match: re.Match[str]) -> list[str]:
    return [match["function"]] if match["function"] else MENTION.findall(match["variables"] or "")


def _symbol(name: str, match: re.Match[str], text: str, line: int) -> Symbol:
    is_weak = text.startswith((".weak", ".common"))
    linkage: Literal["visible", "weak", "private"]
    linkage = "weak" if is_weak else "visible" if text.startswith(".visible") else "private"
    if match["role"] != "func":
        return Symbol(name, "kernel" if match["role"] else "variable", linkage, text=text, line=line)
    parameters = _slots(match["parameters"])
    results = _slots(match["results"])
    signature = None if parameters is None or results is None else Signature(parameters, results)
    return Symbol(name, "function", linkage, signature, text, match["header"].rstrip(), line)


def _slots(listed: str | None) -> tuple[Slot, ...] | None:
    """None if any is of a kind that a kernel cannot pass, such as a predicate."""
    slots = []
    for declaration in filter(str.strip, (listed or "").split(",")):
        match = _SLOT.fullmatch(declaration)
        if match is None:
            return None
        unit = int(match["bits"]) // 8
        aligned = f".align {match['alignment']} " if match["alignment"] else ""
        extent = f"[{match['count']}]" if match["count"] else ""
        form = f".param {aligned}.{match['type']} {{}}{extent}"
        slots.append(Slot(form, unit * int(match["count"] or 1), int(match["alignment"] or unit)))
    return tuple(slots)
