"""Global memory: separate allocations, far enough apart that a stray address still names the one it strayed from."""

from collections.abc import Callable, Iterator

import numpy as np

from minitri.sim.errors import Fault
from minitri.sim.journal import Journal
from minitri.sim.types import U8, UNITS, Array

REGION_BITS = 38
"""Each allocation lies in the middle of a region of this many address bits, which no 32-bit index leaves."""
SHARED_WINDOW = 1 << 32
LOCAL_WINDOW = 2 << 32
"""Generic addresses of shared and local memory lie in region 0, which holds no allocation."""


class Allocation:
    """Bytes at an address."""

    def __init__(self, address: int, data: Array, name: str) -> None:
        self.address = address
        self.end = address + len(data)
        self.data = data
        self.name = name
        self._units: dict[int, tuple[Array, int]] = {}

    def units(self, size: int) -> tuple[Array, int]:
        """The aligned pieces of `size` bytes, and the address of the first."""
        if size not in self._units:
            skip = -self.address % size
            count = max(len(self.data) - skip, 0) // size
            self._units[size] = self.data[skip : skip + count * size].view(UNITS[size]), self.address + skip
        return self._units[size]

    def __str__(self) -> str:
        return f"'{self.name}'" if self.name else f"the allocation at {self.address:#x}"


class Memory:
    """The global memory of one simulated device."""

    def __init__(self) -> None:
        self._regions: dict[int, Allocation] = {}
        self._last_region = 0
        self.version = 0
        """Grows when a kernel changes memory; a spin loop can end only after that."""
        self.on_access: Callable[[Array, int], None] | None = None
        """Is told the addresses and the size of each access, while a spin is under suspicion."""
        self.journal = Journal()

    def allocate(self, nbytes: int, name: str = "") -> int:
        """The address, a multiple of 256, of `nbytes` new bytes. As on a GPU, they are not zero."""
        return self._place(np.full(nbytes, 0xFF, U8), 0, name)

    def initialise(self, address: int, data: Array) -> None:
        """Give a new allocation its first contents, which no undoing takes back."""
        self._owner(address).data[:] = data

    def map(self, array: Array, name: str = "") -> int:
        """Give a host array an address with the same alignment. Kernels then work on the array itself."""
        if array.dtype != U8 or array.ndim != 1 or not array.flags.c_contiguous:
            raise ValueError("only a contiguous one-dimensional uint8 array can be mapped")
        return self._place(array, array.ctypes.data % 256, name)

    def view(self, address: int, nbytes: int) -> Array:
        """The bytes at an address, without a copy."""
        try:
            return self.span(address, nbytes)
        except Fault as fault:
            raise fault.at(None) from None

    def free(self, address: int) -> None:
        if self._owner(address).address != address:
            raise ValueError(f"{address:#x} is not the start of an allocation")
        del self._regions[address >> REGION_BITS]

    def rename(self, address: int, name: str) -> None:
        """Set what errors call the allocation that holds `address`."""
        self._owner(address).name = name

    def _owner(self, address: int) -> Allocation:
        if address >> REGION_BITS not in self._regions:
            raise ValueError(f"nothing is allocated at {address:#x}")
        return self._regions[address >> REGION_BITS]

    def _place(self, data: Array, offset: int, name: str) -> int:
        self._last_region += 1
        address = (self._last_region << REGION_BITS) + (1 << REGION_BITS - 1) + offset
        self._regions[self._last_region] = Allocation(address, data, name)
        return address

    # What instructions use. `threads` gives the lane behind each address, for errors.

    def span(self, address: int, nbytes: int, lane: int | None = None) -> Array:
        allocation = self._regions.get(address >> REGION_BITS)
        if allocation is None or address < allocation.address or address + nbytes > allocation.end:
            raise self._outside(address, nbytes, lane)
        start = address - allocation.address
        self.journal.keep(allocation.data, start, start + nbytes)  # the caller may write
        return allocation.data[start : start + nbytes]

    def load(self, addresses: Array, size: int, threads: Array, bounds: bool) -> Array:
        """One unit of `size` bytes from each address."""
        result = np.zeros(len(addresses), UNITS[size])
        for units, index, rows in self.locate(addresses, size, threads, bounds):
            if isinstance(rows, slice):
                return units.take(index)
            result[rows] = units.take(index)
        return result

    def store(self, addresses: Array, values: Array, threads: Array, bounds: bool) -> Array:
        """Gives the values that were there before."""
        self.version += 1
        replaced = np.zeros(len(addresses), values.dtype)
        for units, index, rows in self.locate(addresses, values.itemsize, threads, bounds, writes=True):
            replaced[rows] = units.take(index)
            units[index] = values[rows]
        return replaced

    def locate(
        self, addresses: Array, size: int, threads: Array, bounds: bool, writes: bool = False
    ) -> Iterator[tuple[Array, Array, Array | slice]]:
        """For each allocation touched: its units, the indices into them, and which addresses those are."""
        check_alignment(addresses, size, threads, "global", self)
        if self.on_access:
            self.on_access(addresses, size)
        for allocation, rows in self.split(addresses, size, threads, bounds):
            if writes and not allocation.data.flags.writeable:
                raise Fault("bounds", f"store to {allocation}, which is read-only", int(threads[0]), allocation.name)
            if writes and self.journal.is_recording:
                self.journal.keep_each(allocation.data, addresses[rows] - allocation.address, size)
            units, first = allocation.units(size)
            yield units, (addresses[rows] - first) >> size.bit_length() - 1, rows

    def split(
        self, addresses: Array, size: int, threads: Array, bounds: bool
    ) -> list[tuple[Allocation, Array | slice]]:
        """The allocations that the addresses lie in, each with which addresses those are."""
        low = int(addresses.min())
        high = int(addresses.max())
        allocation = self._regions.get(low >> REGION_BITS)
        parts: list[tuple[Allocation, Array | slice]] = []
        if allocation and allocation.address <= low and high + size <= allocation.end:
            parts.append((allocation, slice(None)))
        else:
            stray = np.ones(len(addresses), bool)
            for region in np.unique(addresses >> REGION_BITS).tolist():
                if allocation := self._regions.get(region):
                    inside = (addresses >= allocation.address) & (addresses <= allocation.end - size)
                    parts.append((allocation, np.flatnonzero(inside)))
                    stray &= ~inside
            if bounds and stray.any():
                row = stray.argmax()
                raise self._outside(int(addresses[row]), size, int(threads[row]))
        return parts

    def near(self, address: int) -> Allocation | None:
        """The allocation that an address lies in, or strayed from."""
        return self._regions.get(address >> REGION_BITS)

    def _outside(self, address: int, size: int, lane: int | None) -> Fault:
        allocation = self.near(address)
        if allocation is None:
            state = "freed memory" if 0 < address >> REGION_BITS <= self._last_region else "no allocation"
            return Fault("bounds", f"global access of {size} bytes at {address % 2**64:#x} is in {state}", lane)
        reason = (
            f"global access of {size} bytes at offset {address - allocation.address} is out of bounds of "
            f"{allocation}, which has {len(allocation.data)} bytes"
        )
        return Fault("bounds", reason, lane, allocation.name)


def check_alignment(addresses: Array, size: int, threads: Array, space: str, memory: Memory | None = None) -> None:
    if size > 1 and int(np.bitwise_or.reduce(addresses)) % size:
        row = (addresses % size != 0).argmax()
        address = int(addresses[row])
        allocation = memory.near(address) if memory else None
        where = f"offset {address - allocation.address} of {allocation}" if allocation else f"{address % 2**64:#x}"
        reason = f"misaligned {space} access: {where} is not on a multiple of {size} bytes"
        raise Fault("alignment", reason, int(threads[row]), allocation.name if allocation else None)
