"""A soak's device memory, and the kernels that reset and compare the replicas there.

Processes that share a GPU wait for their turn at every synchronisation, and freeing memory is one. So each keeps one
allocation, and parts of it stand in for the arrays.
"""

import attrs
import numpy as np

import minitri
import minitri.language as tl
from minitri.driver import backend

from .replicas import PERIOD

CHUNK = 2048  # bytes that one program of the kernels below looks after
_WORDS = tl.constexpr(CHUNK // 4)
_PERIOD = tl.constexpr(PERIOD)
NO_DIFFERENCE = tl.constexpr(2**63 - 1)


@attrs.frozen
class Part:
    """Elements in device memory, as an argument for a kernel."""

    address: int
    length: int
    dtype: np.dtype

    def __getitem__(self, tail):
        """`part[start:]`, as for a NumPy array."""
        return Part(self.address + tail.start * self.dtype.itemsize, self.length - tail.start, self.dtype)

    @property
    def __cuda_array_interface__(self):
        return {"version": 3, "shape": (self.length,), "typestr": self.dtype.str, "data": (self.address, False)}


class Arena:
    def __init__(self):
        self._memory = None

    def reserve(self, nbytes):
        """What was there before may be lost."""
        if self._memory is None or self._memory.nbytes < nbytes or self._memory.device is not backend.current_device():
            self._memory = None  # so that the old and the new need not both fit
            self._memory = minitri.empty(1 << nbytes.bit_length(), np.uint8)

    def part(self, start, nbytes, dtype):
        return Part(self._memory.data_ptr() + start, nbytes // np.dtype(dtype).itemsize, np.dtype(dtype))

    def upload(self, data):
        device = self._memory.device
        device.upload(self._memory.data_ptr(), data, backend.current_stream(device))

    def download(self, nbytes):
        """The first bytes, once all launches have finished."""
        data = np.empty(nbytes, np.uint8)
        device = self._memory.device
        device.download(self._memory.data_ptr(), data, backend.current_stream(device))
        return data


# The grid of these kernels is (chunks, replicas). A row of the table says where a chunk lies in the first replica and
# how far it is to the next, in words. An image holds every chunk in order, for the first variant and then the second.


@minitri.jit
def _places(words, table, image):
    chunk = tl.program_id(0)
    replica = tl.program_id(1)
    row = table + 2 * chunk
    line = tl.arange(0, _WORDS)
    in_replica = words + (tl.multiple_of(tl.load(row) + replica * tl.load(row + 1), _WORDS) + line)
    return in_replica, image + (replica % _PERIOD % 2 * tl.num_programs(0) + chunk) * _WORDS + line


@minitri.jit
def spread(words, table, image):
    in_replica, in_image = _places(words, table, image)
    tl.store(in_replica, tl.load(in_image))


@minitri.jit
def keep(words, table, image):
    in_replica, in_image = _places(words, table, image)
    tl.store(in_image, tl.load(in_replica))


@minitri.jit
def compare(words, table, image, is_compared, verdict):
    """The verdict is a count of the words that differ, and for the first of them `word * 2^32 + what it holds`."""
    in_replica, in_image = _places(words, table, image)
    found = tl.load(in_replica)
    differs = (found != tl.load(in_image)) & (tl.load(is_compared + tl.program_id(0)) != 0)
    count = tl.sum(differs.to(tl.int32))
    if count > 0:
        word = (tl.program_id(0) * tl.num_programs(1) + tl.program_id(1)) * _WORDS + tl.arange(0, _WORDS)
        described = word.to(tl.int64) << 32 | found.to(tl.uint32).to(tl.int64)
        tl.atomic_add(verdict, count.to(tl.int64))
        tl.atomic_min(verdict + 1, tl.min(tl.where(differs, described, NO_DIFFERENCE)))
