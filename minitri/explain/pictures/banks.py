"""The words that one phase of a warp's access wants from each bank of shared memory, with and without the swizzle."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from minitri.explain.pictures.drawing import LANES, Drawing, Picture, counted, hue
from minitri.ir import Buffer, Kernel, Op, Value
from minitri.ir.layout import SharedLayout, axis_bits, span
from minitri.ir.ops import MULTIPLYING
from minitri.ir.storage import allocation_of
from minitri.ir.transfers import named

BANKS = 32
_CELL = 10
_LEFT = 32
_LEGEND = (LANES, "a word of 4 bytes, coloured by the lane that wants it"), ("empty", "a bank")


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
    for op in kernel.body.find("shared_store", "shared_load", *MULTIPLYING):
        for buffer in op.operands[:2]:
            if not isinstance(block := buffer.type, Buffer) or block.space != "shared":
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
                yield (
                    op,
                    buffer,
                    "mma.sync's operand" if op.name == "mma" else op.name.replace("_", "."),
                    tuple(rows),
                    16,
                )


def draw(kernel: Kernel) -> Iterator[Picture]:
    seen = set()
    for op, buffer, user, phase, width in _phases(kernel):
        assert isinstance(buffer.type, Buffer)
        shared_layout = buffer.type.shared_layout
        plain, swizzled = (words_by_bank(each, phase, width) for each in (shared_layout.unswizzled(), shared_layout))
        cycles = [max(map(len, banks)) for banks in (plain, swizzled)]
        key = user, width, *(tuple(banks.values()) for banks in (*plain, *swizzled))
        if key in seen or (shared_layout == shared_layout.unswizzled() and cycles[1] == 1):
            continue
        seen.add(key)
        panels = _panel(plain, "Without the swizzle", max(cycles)), _panel(swizzled, "With the swizzle", max(cycles))
        name = allocation_of(buffer).result.name
        title = f"{user} on {f'`{name}`, ' if name else ''}{buffer.type.element.name}{list(buffer.type.shape)}"
        caption = f"One phase is shown: {counted(1 << len(phase), 'lane')} of {width} bytes each."
        facts = {"plain": cycles[0], "swizzled": cycles[1]}
        yield Picture("banks", title, op.location, caption, panels, facts, _LEGEND)


def _panel(banks: Sequence[dict[int, int]], heading: str, tallest: int) -> str:
    drawing = Drawing()
    cell = min(14, 128 / tallest)
    floor = 26 + max(tallest * cell, 28)
    cycles = max(map(len, banks))
    drawing.text(_LEFT, 12, f"{heading}: {counted(cycles, 'cycle')}", "strong")
    drawing.line(_LEFT - 3, 22, _LEFT - 3, floor)
    drawing.upright(11, (floor + 26) / 2, "cycles")
    for count in {1, tallest}:
        drawing.text(_LEFT - 6, floor - (count - 0.5) * cell + 3, str(count), "end")
    for bank, words in enumerate(banks):
        x = _LEFT + bank * _CELL
        drawing.box(x, floor + 2, _CELL - 1, 4, "empty", tip=f"bank {bank}")
        for height, (word, lane) in enumerate(words.items(), 1):
            tip = f"lane {lane} wants the word at byte {4 * word}, in bank {bank}"
            drawing.box(x, floor - height * cell, _CELL - 1, cell - 1, hue(lane), tip=tip)
        if bank % 4 == 0:
            drawing.text(x + _CELL / 2, floor + 19, str(bank), "middle")
    drawing.text(_LEFT + BANKS * _CELL / 2, floor + 33, "bank", "middle")
    return drawing.svg(_LEFT + BANKS * _CELL, floor + 37, f"{heading}, the words wanted from each bank")
