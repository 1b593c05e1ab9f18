"""The interface that a GPU and the simulator share."""

from __future__ import annotations

import abc
import math
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from typing import Any, NamedTuple

import attrs
import numpy as np
from numpy.typing import NDArray

from minitri.driver.program import Program
from minitri.driver.ptxas import Assembly
from minitri.ir.launch import TensorMap, Window

Bytes = NDArray[np.uint8]
Extent = tuple[int, int]
"""The address of a first byte, and that of the byte after the last."""
Grid = tuple[int, int, int]
Start = Callable[[Grid, int, Sequence[Any], object], None]
"""Starts a loaded kernel, given the grid in blocks, the stream, and a value for each parameter. An empty grid does
nothing. The last argument is ignored, so that for a kernel with no assumptions this can be the whole `Launcher`."""
Assembler = Callable[[str], Assembly | None]
"""Gives a program's machine code for the named GPU, or None if there is no ptxas."""
LEGACY_STREAM = 1
"""The default stream's other handle. The array protocols use it, since they do not allow 0."""


@attrs.frozen
class Properties:
    name: str
    capability: int  # 90 for 9.0
    multiprocessors: int
    shared_limit: int  # bytes for one block
    clock_khz: int
    memory_clock_khz: int
    memory_bus_bits: int


class Loaded(NamedTuple):
    start: Start
    handle: int = 0  # the driver's name for the function
    registers: int = 0
    local_bytes: int = 0
    module: int = 0  # and for the module that holds it


class Shortcut(NamedTuple):
    """Text that a warm launch runs before it calls a `Start`, and that usually spares it the call.

    It has the grid in `x`, `y` and `z`, the stream in `stream`, and the parameters in `{values}`. It returns `{name}`
    if it has started the kernel. Each of `names` is reached as `{name}_` and its key.
    """

    text: str
    names: Mapping[str, Any]


def shortcut_of(start: object) -> Shortcut:
    return getattr(start, "shortcut", Shortcut("", {}))


class TensorMapShape(NamedTuple):
    """All of a tensor map but its address, innermost axis first. Strides are in bytes, and the innermost has none."""

    element_bytes: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]
    swizzle: int
    pads_with_nan: bool = False
    element_type: str = ""  # as PTX names it. With none, the elements are only bits.
    window: Window = ()  # for im2col
    is_documented: bool = False  # its axes nest, and it lies within its array

    @classmethod
    def of(cls, entry: TensorMap, shape: tuple[int, ...] = (), strides: tuple[int, ...] = ()) -> TensorMapShape:
        element_type = (entry.dtype or "").replace("i", "s")
        manner = entry.swizzle, entry.pads_with_nan, element_type, entry.window
        return cls(entry.element, shape, strides, entry.box, *manner)

    @property
    def reach(self) -> int:
        """The bytes from its first to its last."""
        outer = sum((extent - 1) * stride for extent, stride in zip(self.shape[1:], self.strides, strict=True))
        return self.shape[0] * self.element_bytes + outer

    def as_encoded(self) -> TensorMapShape:
        """The driver counts e2m1 in numbers, which come two to a byte."""
        if self.element_type != "e2m1":
            return self
        return self._replace(shape=(2 * self.shape[0], *self.shape[1:]), box=(2 * self.box[0], *self.box[1:]))

    @property
    def enumerators(self) -> tuple[str, str, str]:
        """The driver's names for the type, the swizzle and the padding."""
        kind = {"s": "INT", "f": "FLOAT", "b": "BFLOAT", "t": "TFLOAT"}.get(self.element_type[:1], "UINT")
        element = "16U4_ALIGN16B" if self.element_type == "e2m1" else f"{kind}{8 * self.element_bytes}"
        return (
            f"CU_TENSOR_MAP_DATA_TYPE_{element}",
            f"CU_TENSOR_MAP_SWIZZLE_{self.swizzle}B" if self.swizzle else "CU_TENSOR_MAP_SWIZZLE_NONE",
            f"CU_TENSOR_MAP_FLOAT_OOB_FILL_{'NAN_REQUEST_ZERO_FMA' if self.pads_with_nan else 'NONE'}",
        )


class Device(abc.ABC):
    """Addresses, streams and events are integers. Whatever moves data to or from the host waits until it has moved."""

    ordinal: int
    properties: Properties
    is_simulated: bool
    busy_streams: Set[int] = frozenset()
    """The streams that were given work since the last `synchronize`. Their owners may have destroyed them since."""

    def __repr__(self) -> str:
        return "sim" if self.is_simulated else f"cuda:{self.ordinal}"

    @abc.abstractmethod
    def allocate(self, nbytes: int) -> int: ...

    @abc.abstractmethod
    def free(self, address: int) -> None:
        """Give memory back, once the kernels that may use it have finished."""

    @abc.abstractmethod
    def upload(self, address: int, data: Bytes, stream: int) -> None: ...

    @abc.abstractmethod
    def download(self, address: int, data: Bytes, stream: int) -> None: ...

    @abc.abstractmethod
    def copy(self, destination: int, source: int, nbytes: int, stream: int) -> None: ...

    @abc.abstractmethod
    def clear(self, address: int, nbytes: int, stream: int) -> None: ...

    @abc.abstractmethod
    def synchronize(self) -> None:
        """Wait for all streams."""

    @abc.abstractmethod
    def order(self, first: int, then: int) -> None:
        """Have the stream `then` wait for the work that is now in the stream `first`."""

    @abc.abstractmethod
    def take_stream(self) -> int:
        """A stream that is the caller's until `return_stream`. It and the default stream wait for each other."""

    @abc.abstractmethod
    def return_stream(self, stream: int) -> None: ...

    @abc.abstractmethod
    def finish_stream(self, stream: int, wait: bool) -> bool:
        """Whether all the stream's work is done, after waiting for it or not."""

    @abc.abstractmethod
    def create_event(self, timed: bool) -> int: ...

    @abc.abstractmethod
    def destroy_event(self, event: int) -> None: ...

    @abc.abstractmethod
    def record_event(self, event: int, stream: int) -> None:
        """Have an event stand for the work that is now in one of this device's streams."""

    @abc.abstractmethod
    def await_event(self, stream: int, event: int) -> None:
        """Have a stream's later work wait for an event, which may be another GPU's."""

    @abc.abstractmethod
    def finish_event(self, event: int, wait: bool) -> bool:
        """Whether the event's work is done, after waiting for it or not."""

    @abc.abstractmethod
    def elapsed(self, start: int, end: int) -> float:
        """The milliseconds between two timed events, both of which are done."""

    @abc.abstractmethod
    def time(self, runs: Sequence[Callable[[], object]], before: Callable[[], object], stream: int) -> list[float]:
        """The milliseconds that each run takes on the device. `before` precedes each, and is not timed."""

    @abc.abstractmethod
    def unreachable(self, address: int) -> str | None:
        """Where an address lies, in words, if this device's kernels should not be given it."""

    @abc.abstractmethod
    def load(self, program: Program, assemble: Assembler) -> Loaded: ...

    @abc.abstractmethod
    def tensor_map(self, address: int, shape: TensorMapShape) -> bytes: ...

    def make_current(self) -> int | None:
        """Make this the thread's device. It gives what `restore_current` needs to undo that."""
        return None

    def restore_current(self, before: int | None) -> None:
        return None

    def device_address(self, address: int) -> int | None:
        """The address by which this device's kernels reach a byte, or None if they cannot."""
        return None if self.unreachable(address) else address

    def ordinal_of(self, address: int) -> int:
        """The number of the device that holds a byte. Host memory counts as this device's."""
        return self.ordinal

    def allocation(self, address: int) -> Extent | None:
        """The allocation that holds a byte, where the device can tell."""
        return None

    def free_bytes(self) -> float:
        return math.inf

    def is_captured(self, stream: int) -> bool:
        """Whether work that is given to a stream goes into a CUDA graph, rather than running."""
        return False

    def owns_stream(self, stream: int) -> bool:
        return True

    def order_across(self, first: int, waiter: Device, then: int) -> None:
        """As `order`, where `then` is a stream of the device `waiter`."""
        self.order(first, then)

    def exported(self, address: int, nbytes: int) -> int:
        """The address at which other libraries find this memory."""
        return address

    @contextmanager
    def borrow(self, data: Bytes, stream: int) -> Iterator[int]:
        """An address, aligned as the host's is, at which kernels find these bytes for a while."""
        skew = data.ctypes.data % 256
        start = self.allocate(skew + len(data))
        try:
            self.upload(start + skew, data, stream)
            yield start + skew
        finally:
            self.free(start)
