"""Arrays in a device's memory, for programs that use no other GPU library."""

from __future__ import annotations

import math
import operator
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from minitri.driver import dlpack
from minitri.driver.backend import current_device, current_stream, stream_of_pending_work
from minitri.driver.device import Bytes, Device
from minitri.driver.dtypes import element_type, numpy_type, typestr


def _bytes_of(array: NDArray[Any]) -> Bytes:
    return array.reshape(-1).view(np.uint8)


class DeviceArray:
    """A contiguous array on a device, with a NumPy dtype. Methods that torch also has behave as torch's do."""

    def __init__(self, shape: int | Iterable[int], dtype: Any = np.float32, device: Device | None = None) -> None:
        self.shape = tuple(map(operator.index, shape if isinstance(shape, Iterable) else (shape,)))
        self.dtype = numpy_type(dtype)
        element = element_type(self.dtype)
        if element is None:
            raise TypeError(f"a device array cannot hold {self.dtype}")
        if min(self.shape, default=0) < 0:
            raise ValueError(f"a device array cannot have the shape {self.shape}")
        self.element = element
        self.itemsize = element.bytes
        self.ndim = len(self.shape)
        self.size = math.prod(self.shape)
        self.nbytes = self.size * self.itemsize
        self.strides = tuple(self.itemsize * math.prod(self.shape[axis + 1 :]) for axis in range(self.ndim))  # bytes
        self.device = device or current_device()
        self.address = self.device.allocate(self.nbytes)
        self.extent = self.address, self.address + self.nbytes
        weakref.finalize(self, self.device.free, self.address).atexit = False

    def data_ptr(self) -> int:
        return self.address

    def stride(self, axis: int | None = None) -> Any:
        """The stride of one axis, or of all, in elements."""
        strides = tuple(stride // self.itemsize for stride in self.strides)
        return strides if axis is None else strides[axis]

    def numel(self) -> int:
        return self.size

    def element_size(self) -> int:
        return self.itemsize

    def numpy(self) -> NDArray[Any]:
        """A copy on the host, made once every kernel so far has finished."""
        result = np.empty(self.shape, self.dtype)
        self.device.synchronize()
        self.device.download(self.address, _bytes_of(result), current_stream(self.device))
        return result

    def zero_(self) -> DeviceArray:
        self.device.clear(self.address, self.nbytes, current_stream(self.device))
        return self

    def copy_(self, source: DeviceArray | ArrayLike) -> DeviceArray:
        stream = current_stream(self.device)
        alike = operator.attrgetter("device", "shape", "dtype")
        if isinstance(source, DeviceArray) and alike(source) == alike(self):
            self.device.copy(self.address, source.address, self.nbytes, stream)
        else:
            values = np.ascontiguousarray(np.broadcast_to(np.asarray(source), self.shape), self.dtype)
            self.device.upload(self.address, _bytes_of(values), stream)
        return self

    def clone(self) -> DeviceArray:
        return DeviceArray(self.shape, self.dtype, self.device).copy_(self)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array with no axes has no length")
        return self.shape[0]

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype}, device={self.device})"

    def __reduce__(self) -> tuple[Any, ...]:
        return to_device, (self.numpy(),)  # a copy of the address would outlive the memory

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a device array reaches the host only as a copy")
        return np.asarray(self.numpy(), dtype)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.device.is_simulated:
            raise AttributeError("an array in the simulator has no __cuda_array_interface__")
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": typestr(self.dtype),
            "data": (self.address if self.size else 0, False),
            "strides": None,
            "stream": stream_of_pending_work(self.device),
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        return (dlpack.CPU, 0) if self.device.is_simulated else (dlpack.CUDA, self.device.ordinal)

    def __dlpack__(
        self, *, stream: int | None = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        place = self.__dlpack_device__()
        if dl_device is not None and tuple(dl_device) != place:
            raise BufferError(f"this array is on {self.device}, and can be lent only there")
        array = self.clone() if copy else self
        needs_order = stream != dlpack.NO_ORDER and not self.device.is_captured(stream or 0)
        if needs_order and (pending := stream_of_pending_work(self.device)) is not None:
            self.device.order(pending, stream or 0)
        address = self.device.exported(array.address, array.nbytes)
        return dlpack.lend(address, self.shape, self.element, place, array)


def empty(shape: int | Iterable[int], dtype: Any = np.float32) -> DeviceArray:
    return DeviceArray(shape, dtype)


def zeros(shape: int | Iterable[int], dtype: Any = np.float32) -> DeviceArray:
    return DeviceArray(shape, dtype).zero_()


def empty_like(array: Any, dtype: Any = None) -> DeviceArray:
    return empty(array.shape, array.dtype if dtype is None else dtype)


def zeros_like(array: Any, dtype: Any = None) -> DeviceArray:
    return empty_like(array, dtype).zero_()


def to_device(array: ArrayLike) -> DeviceArray:
    """A contiguous copy of a host array, on the current device."""
    values = np.asarray(array)
    return empty_like(values, None if values.dtype.isnative else values.dtype.newbyteorder()).copy_(values)
