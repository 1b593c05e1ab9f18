"""The pass of lesson 4. It gives the buffers of a dot's operands the swizzle that a plain function describes."""

from __future__ import annotations

from collections.abc import Callable

import attrs

from minitri.ir import Buffer
from minitri.ir.layout import SharedLayout
from minitri.passes import Context, run_builtin

CHUNK_BYTES = 16
Swizzle = Callable[[int, int, int], int]


def dots_with(swizzle: Swizzle, context: Context) -> None:
    """Stands in for the pass `dots`, which makes those buffers. They are made with no swizzle, and given this one."""
    run_builtin("dots", Context(context.kernel, context.disabled | {"swizzle"}, context.remarks, context.running))
    for op in context.kernel.body.find("allocate"):
        buffer = op.result.type
        assert isinstance(buffer, Buffer)
        op.result.type = attrs.evolve(buffer, shared_layout=_layout(swizzle, buffer))


def _layout(swizzle: Swizzle, buffer: Buffer) -> SharedLayout:
    rows, columns = buffer.shape
    size = buffer.element.bytes
    chunks = columns * size // CHUNK_BYTES
    places = [[swizzle(row, chunk, chunks) for chunk in range(chunks)] for row in range(rows)]
    for row, found in enumerate(places):
        if any(type(place) is not int for place in found) or sorted(found) != list(range(chunks)):
            raise ValueError(
                f"the {chunks} chunks of row {row} go to the places {found}. "
                f"Each needs a place of its own: an integer from 0 to {chunks - 1}"
            )

    def offset(index: int) -> int:
        row, column = divmod(index, columns)
        chunk, byte = divmod(column * size, CHUNK_BYTES)
        return (row * chunks + places[row][chunk]) * CHUNK_BYTES + byte

    # A layout holds only the offset of each power of two. Any other index's is the XOR of those of its bits.
    layout = SharedLayout(tuple(offset(1 << bit) for bit in range(buffer.size.bit_length() - 1)))
    for index in range(0, buffer.size, CHUNK_BYTES // size):
        if layout.offset(index) != offset(index):
            row, chunk = divmod(index * size // CHUNK_BYTES, chunks)
            raise ValueError(
                f"the swizzle is not linear, as minitri's layouts must be: `swizzle({row}, {chunk}, {chunks})` is "
                f"{places[row][chunk]}, which is not the XOR of the places for each bit of the row and of the chunk "
                "alone. Combine the two with `^`, and not with `+`"
            )
    return layout
