"""Sets of threads.

The threads of a batch of blocks are numbered in one sequence of *lanes*, block after block. A set of them is a
Python int with a bit for each lane, because union, intersection and comparison then cost next to nothing.
"""

from functools import cached_property

import numpy as np

from minitri.sim.types import U8, Array

WARP = 32
WARPGROUP = 128


def pack(flags: Array) -> int:
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")


def unpack(bits: int, width: int) -> Array:
    return np.unpackbits(np.frombuffer(bits.to_bytes(width // 8, "little"), U8), bitorder="little").view(bool)


def lowest(bits: int) -> int:
    return (bits & -bits).bit_length() - 1


class Lanes:
    """A set of lanes, with the arrays that NumPy needs for it made on first use."""

    def __init__(self, bits: int, width: int) -> None:
        self.bits = bits
        self.width = width
        self.everyone = bits.bit_count() == width
        self._beside: dict[tuple[int, int], int] = {}

    @cached_property
    def flags(self) -> Array:
        return unpack(self.bits, self.width)

    @cached_property
    def index(self) -> Array:
        return np.flatnonzero(self.flags)

    @cached_property
    def warps(self) -> Array:
        """The warps that have a lane in the set."""
        return self.units(WARP)

    def units(self, size: int) -> Array:
        """The blocks, or other units of `size` lanes, that have a lane in the set."""
        return np.flatnonzero(self.flags.reshape(-1, size).any(axis=1))

    def beside(self, others: int, size: int) -> int:
        """The members that share a warp, or other unit of `size` lanes, with one of `others`."""
        if (others, size) not in self._beside:
            shared = unpack(others, self.width).reshape(-1, size).any(axis=1)
            self._beside[others, size] = pack(shared.repeat(size)) & self.bits
        return self._beside[others, size]

    def pick(self, values: Array) -> Array:
        """The members' values, along the last axis."""
        return values if self.everyone else values.take(self.index, axis=-1)

    def scatter(self, values: Array) -> Array:
        """The inverse of `pick`: a contiguous array over all lanes."""
        if self.everyone:
            return np.ascontiguousarray(values)
        result = np.zeros((*values.shape[:-1], self.width), values.dtype)
        result[..., self.index] = values
        return result
