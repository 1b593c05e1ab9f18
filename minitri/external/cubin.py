"""The symbols of a cubin, which is an ELF file."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from minitri.errors import LinkError
from minitri.external.symbols import Library, Signature, Slot, Symbol

_CUDA = 190  # ELF's number for the machine
_RELOCATABLE = 1
_FUNCTION = 2
_GLOBAL = 1
_WEAK = 2
_IS_A_KERNEL = 0x10
_PROTOTYPE = re.compile(r"#(v|[il]|b\d+)((?:[il]|b\d+)*)")


class _Section(NamedTuple):
    name: int
    offset: int
    size: int
    link: int


def is_cubin(data: bytes) -> bool:
    return data.startswith(b"\x7fELF\x02") and data[18:20] == _CUDA.to_bytes(2, "little")


def read(path: str, digest: str, data: bytes) -> Library:
    try:
        kind, flags = struct.unpack_from("<16xH30xI", data)
        entries = list(_symbols(data))
    except (struct.error, IndexError, KeyError, ValueError):
        raise LinkError(f"the library {path} is a cubin that is cut short or damaged") from None
    if kind != _RELOCATABLE:
        raise LinkError(f"the library {path} cannot be linked. Compile it with `nvcc -cubin -rdc=true`, or `ptxas -c`.")
    # The GPU's number moved up a byte in version 8 of the format, which came with CUDA 12.8.
    capability = (flags >> 8 if data[8] >= 8 else flags) & 0xFF
    symbols = {symbol.name: symbol for symbol, is_defined in entries if is_defined}
    imports = {symbol.name: "" for symbol, is_defined in entries if not is_defined and symbol.linkage == "visible"}
    return Library(path, digest, "cubin", data, symbols, imports, f"sm_{capability}")


def _symbols(data: bytes) -> Iterator[tuple[Symbol, bool]]:
    """Those that other files can see, each with whether this one defines it."""
    table, entry_size, count, names = struct.unpack_from("<40xQ10xHHH", data)
    listed = [_Section(*struct.unpack_from("<I20xQQI", data, table + at * entry_size)) for at in range(count)]

    def string(section: _Section, offset: int) -> str:
        start = section.offset + offset
        return data[start : data.index(0, start)].decode()

    def rows(section: _Section, layout: str) -> list[tuple[int, ...]]:
        return list(struct.iter_unpack(layout, data[section.offset : section.offset + section.size]))

    sections = {string(listed[names], section.name): section for section in listed}
    strings = listed[sections[".symtab"].link]
    prototypes = {row[0]: row[1] for row in rows(sections.get(".nv.prototype", _Section(0, 0, 0, 0)), "<II")}
    for number, (name, info, other, section) in enumerate(rows(sections[".symtab"], "<IBBH16x")):
        if info >> 4 in (_GLOBAL, _WEAK):
            symbol = Symbol(
                string(strings, name),
                "variable" if info & 0xF != _FUNCTION else "kernel" if other & _IS_A_KERNEL else "function",
                "weak" if info >> 4 == _WEAK else "visible",
                _signature(string(strings, prototypes[number])) if number in prototypes else None,
            )
            yield symbol, section != 0


def _signature(prototype: str) -> Signature | None:
    """ptxas notes a function's result and parameters for the linker: "#vli" gives nothing, and takes 64 and 32 bits.

    NVIDIA does not document this. Where it cannot be read, a call goes by its own types and the linker checks them.
    """
    match = _PROTOTYPE.fullmatch(prototype.partition("|")[0])
    if match is None:
        return None
    return Signature(_slots(match[2]), _slots(match[1]))


def _slots(codes: str) -> tuple[Slot, ...]:
    def slot(code: str) -> Slot:
        if code[0] != "b":
            return Slot.scalar(4 if code == "i" else 8)
        size = int(code[1:])
        return Slot.structure(size, min(size & -size, 8))

    return tuple(map(slot, re.findall(r"[il]|b\d+", codes)))
