"""The words that one phase of a warp's access wants from each bank of shared memory, with and without the swizzle."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from minitri.explain.pictures.drawing import Drawing, Picture, counted, hue
from minitri.ir import Buffer, Kernel, Op, Value
from minitri.ir.layout import SharedLayout, axis_bits, span
from minitri.ir.storage import allocation_of
from minitri.ir.transfers import named

BANKS = 32
_CELL = 11
_PANEL = 376


def unswizzled(shared_layout: SharedLayout) -> SharedLayout:
    """A swizzle XORs high bits of an offset into lower ones, so each basis's top bit is where it would have been."""
    return SharedLayout(tuple(1 << offset.bit_length() >> 1 for offset in shared_layout.offsets))


def words_by_bank(shared_layout: SharedLayout, phase: Sequence[int], width: int) -> list[dict[int, int]]:
    """For each bank, the different words asked of it, and the first lane that asks for each."""
    banks: list[dict[int, int]] = [{} for _ in range(BANKS)]
    for lane, index in enumerate(span(tuple(phase))):
        first = shared_layout.offset(index) // 4
        for word in range(first, first + max(width // 4, 1)):
            banks[word % BANKS].setdefault(word, lane)
    return banks


def _phases(kernel: Kernel) -> Iterator[tuple[Op, Value, str, tuple[int, ...], int]]:
    """Each use of a buffer: who uses it, the index bits that vary within a phase, and the bytes at each address."""
    for op in kernel.body.find("shared_store", "shared_load", "mma", "wgmma"):
        for buffer in op.operands[:2]:
            if not isinstance(block := buffer.type, Buffer):
                continue
            size = block.element.bytes
            if op.name.startswith("shared_"):
                stores = op.name == "shared_store"
                if layout := (op.value if stores else op.result).type.layout:
                    way = named(op.attrs["transfer"], layout, block.shared_layout, size)
                    assert way is not None
                    opcode = ("st" if stores else "ld") + (".shared" if way.kind == "vector" else "matrix")
                    yield op, buffer, opcode, way.phase, way.width
            elif op.attrs.get("unit") != "fma" and size in block.shared_layout.offsets:
                # Tensor cores take their operands as matrices of eight rows of 16 bytes.
                along = 1 << block.shared_layout.offsets.index(size)
                axes = (axis_bits(block.shape, len(block.shape) - back) for back in (1, 2))
                rows = next((bits[:3] for bits in axes if along not in bits), [])
                yield op, buffer, "wgmma" if op.name == "wgmma" else "mma.sync's operand", tuple(rows), 16


def draw(kernel: Kernel) -> Iterator[Picture]:
    seen = set()
    for op, buffer, user, phase, width in _phases(kernel):
        assert isinstance(buffer.type, Buffer)
        shared_layout = buffer.type.shared_layout
        plain, swizzled = (words_by_bank(each, phase, width) for each in (unswizzled(shared_layout), shared_layout))
        cycles = [max(map(len, banks)) for banks in (plain, swizzled)]
        key = user, width, *(tuple(banks.values()) for banks in (*plain, *swizzled))
        if key in seen or (shared_layout == unswizzled(shared_layout) and cycles[1] == 1):
            continue
        seen.add(key)
        drawing = Drawing()
        cell = min(_CELL + 3, 128 / max(cycles))
        floor = 24 + max(cycles) * cell
        for left, banks, heading, count in zip(
            (0, _PANEL), (plain, swizzled), ("Without the swizzle", "With it"), cycles, strict=True
        ):
            drawing.text(left, 12, f"{heading}: {counted(count, 'cycle')}", "strong")
            for bank, words in enumerate(banks):
                x = left + bank * _CELL
                drawing.box(x, floor + 2, _CELL - 1, 4, "empty")
                for height, (word, lane) in enumerate(words.items(), 1):
                    tip = f"lane {lane} wants the word at byte {4 * word}, in bank {bank}"
                    drawing.box(x, floor - height * cell, _CELL - 1, cell - 1, hue(lane), tip=tip)
                if bank % 4 == 0:
                    drawing.text(x, floor + 19, str(bank))
        name = allocation_of(buffer).result.name
        title = f"{user} on {f'`{name}`, ' if name else ''}{buffer.type.element.name}{list(buffer.type.shape)}"
        caption = f"Banks run across. One phase is shown: {counted(1 << len(phase), 'lane')} of {width} bytes each."
        svg = drawing.svg(2 * _PANEL - 24, floor + 23, f"The banks that {user} uses, without and with the swizzle")
        yield Picture("banks", title, op.location, caption, svg, {"plain": cycles[0], "swizzled": cycles[1]})
