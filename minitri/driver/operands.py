"""Arrays of any library as a kernel's arguments: what each is, and how the device comes to see it.

Memory on the device goes in as it is. Memory on the host is borrowed for the launch: the simulator works on it in
place, and a GPU works on a copy, from which the arrays that the kernel writes are copied back.
"""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import attrs
import numpy as np

from minitri.driver import dlpack
from minitri.driver.array import DeviceArray
from minitri.driver.device import Device
from minitri.driver.dtypes import element_type
from minitri.ir.types import DType

Extent = tuple[int, int]


@attrs.define(eq=False)
class Operand:
    name: str
    dtype: DType
    address: int
    extent: Extent | None = None  # the bytes that a kernel may reach from the address, where that is known
    owner: object = None  # keeps the memory alive
    on_host: bool = False
    elements: tuple[Sequence[int], Sequence[int]] | None = None  # of a host array: its shape, and strides in bytes
    writable: bool = True
    stream: int | None = None  # where its own library works on it
    misplaced: str | None = None  # where it lies, if the device cannot use it

    def shifted(self, by: int) -> Operand:
        if not by or self.extent is None:
            return self
        return attrs.evolve(self, address=self.address + by, extent=(self.extent[0] + by, self.extent[1] + by))


def is_torch_tensor(kind: type) -> bool:
    return "torch" in sys.modules and issubclass(kind, getattr(sys.modules["torch"], "Tensor", ()))


def extent_of(array: Any) -> Extent | None:
    """For a torch tensor this is its whole storage: kernels are often given a view's first element, and go past it."""
    if array is None:
        return None
    if not hasattr(array, "untyped_storage"):
        return getattr(array, "extent", None)
    storage = array.untyped_storage()
    start = storage.data_ptr()
    return start, start + storage.nbytes()


def _span(address: int, shape: Sequence[int], strides: Sequence[int] | None, itemsize: int) -> Extent:
    if strides is None or 0 in shape:
        return address, address + math.prod(shape) * itemsize
    reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    return address + sum(min(at, 0) for at in reaches), address + sum(max(at, 0) for at in reaches) + itemsize


def _element(name: str, dtype: Any) -> DType:
    if not getattr(dtype, "isnative", True):
        raise TypeError(f"argument '{name}' is byte-swapped. Convert it with `.astype(array.dtype.newbyteorder())`.")
    element = element_type(dtype)
    if element is None:
        raise TypeError(f"argument '{name}' has elements of type {dtype}, which kernels do not have")
    return element


def _from_device_array(name: str, array: DeviceArray, device: Device, stream: int) -> Operand:
    misplaced = None if array.device is device else f"on {array.device}"
    return Operand(name, array.element, array.address, array.extent, array, misplaced=misplaced)


def _from_numpy(name: str, array: Any, device: Device, stream: int) -> Operand:
    dtype, address = _element(name, array.dtype), array.ctypes.data
    if not array.flags.aligned:
        raise ValueError(f"argument '{name}' is not aligned to the size of its elements. Pass a copy.")
    extent = _span(address, array.shape, array.strides, dtype.bytes)
    return Operand(name, dtype, address, extent, array, True, (array.shape, array.strides), array.flags.writeable)


def _from_torch(name: str, tensor: Any, device: Device, stream: int) -> Operand:
    operand = Operand(name, _element(name, tensor.dtype), tensor.data_ptr(), extent_of(tensor), tensor)
    if device.is_simulated and tensor.is_cpu:
        operand.on_host = True
    elif tensor.is_cpu:
        operand.misplaced = device.unreachable(operand.address) if operand.address else None  # it may be pinned
    elif device.is_simulated or not tensor.is_cuda or tensor.get_device() != device.ordinal:
        operand.misplaced = f"on {tensor.device}"
    return operand


def _from_cuda_interface(name: str, array: Any, device: Device, stream: int) -> Operand:
    interface = array.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise TypeError(f"argument '{name}' is a masked array, which kernels cannot take")
    # The interface has no name for bfloat16 or fp8, but the array's own dtype does.
    own = getattr(array, "dtype", None)
    dtype = _element(name, own if isinstance(own, np.dtype) else np.dtype(interface["typestr"]))
    address, read_only = interface["data"]
    extent = _span(address, interface["shape"], interface.get("strides"), dtype.bytes)
    operand = Operand(name, dtype, address, extent, array, writable=not read_only, stream=interface.get("stream"))
    operand.misplaced = device.unreachable(address) if address else None
    return operand


def _from_dlpack(name: str, array: Any, device: Device, stream: int) -> Operand:
    on_host = array.__dlpack_device__()[0] == dlpack.CPU
    capsule = array.__dlpack__() if on_host else array.__dlpack__(stream=stream or 1)
    address, dtype, shape, strides = dlpack.read(capsule)
    if dtype is None:
        raise TypeError(f"argument '{name}' has elements of a type that kernels do not have")
    operand = Operand(name, dtype, address, _span(address, shape, strides, dtype.bytes), capsule, on_host)
    operand.elements = None if strides is None else (shape, strides)
    operand.misplaced = device.unreachable(address) if address and not on_host else None
    return operand


def _from_pointer(name: str, array: Any, device: Device, stream: int) -> Operand:
    dtype, address = _element(name, array.dtype), array.data_ptr()
    # It may wrap an array, to give it another type or other strides. That array says where the memory is.
    base = getattr(array, "base", getattr(array, "_base", None))
    if base is None and is_torch_tensor(type(data := getattr(array, "data", None))):
        base = data
    inner = None if base is None else describe(name, base, device, stream)
    if inner is not None and inner.extent is not None and inner.extent[0] <= address <= inner.extent[1]:
        is_alike = inner.address == address and inner.dtype.bytes == dtype.bytes
        return attrs.evolve(inner, dtype=dtype, address=address, elements=inner.elements if is_alike else None)
    return Operand(name, dtype, address, None, array, misplaced=device.unreachable(address) if address else None)


# The first that fits. torch has both protocols too, but they cost more than a launch.
_READERS: tuple[tuple[Callable[[Any], bool], Callable[[str, Any, Device, int], Operand]], ...] = (
    (lambda value: isinstance(value, DeviceArray), _from_device_array),
    (lambda value: is_torch_tensor(type(value)), _from_torch),
    (lambda value: isinstance(value, np.ndarray), _from_numpy),
    (lambda value: hasattr(value, "__cuda_array_interface__"), _from_cuda_interface),
    (lambda value: hasattr(value, "__dlpack__"), _from_dlpack),
    (lambda value: hasattr(value, "data_ptr") and hasattr(value, "dtype"), _from_pointer),
)


def describe(name: str, value: Any, device: Device, stream: int) -> Operand | None:
    """None if the value is not an array."""
    return next((read(name, value, device, stream) for fits, read in _READERS if fits(value)), None)


def _overlapping_groups(operands: Sequence[Operand]) -> Iterator[tuple[Extent, list[Operand]]]:
    """Arrays that overlap are borrowed as one piece, so that a write through one shows through the others."""
    group: list[Operand] = []
    low = high = 0
    for extent, operand in sorted(((each.extent or (0, 0), each) for each in operands), key=lambda pair: pair[0]):
        if group and extent[0] >= high:
            yield (low, high), group
            group = []
        low, high = (low, max(high, extent[1])) if group else extent
        group.append(operand)
    if group:
        yield (low, high), group


def _copy_back(operand: Operand, shift: int, device: Device, stream: int) -> None:
    """Write an array's own elements and no others: what lies between them may belong to another thread."""
    low, high = operand.extent or (0, 0)
    host = dlpack.view_of(low, (high - low,), 1, operand.owner)
    shape, strides = operand.elements or ((high - low,), (1,))
    itemsize = operand.dtype.bytes if operand.elements else 1
    if math.prod(shape) * itemsize == high - low:
        device.download(low + shift, host, stream)
        return
    result = np.empty_like(host)
    device.download(low + shift, result, stream)
    to, source = (np.ndarray(shape, f"u{itemsize}", data, operand.address - low, strides) for data in (host, result))
    to[...] = source


@contextlib.contextmanager
def placed(
    values: Sequence[Any], written: Collection[int], device: Device, stream: int
) -> Iterator[tuple[tuple[Any, ...], list[Operand | None]]]:
    """For the length of a launch: each parameter's value, and for a pointer its operand, as the device has them."""
    operands = [value for value in values if isinstance(value, Operand)]
    outputs = [values[position] for position in written if isinstance(values[position], Operand)]
    for operand in operands:
        if operand.misplaced:
            raise ValueError(f"argument '{operand.name}' is {operand.misplaced}, but the kernel runs on {device}")
        if not operand.writable and operand in outputs:
            raise ValueError(f"argument '{operand.name}' is read-only, but the kernel writes to it")
    # To the protocols, the default stream is 1.
    foreign = {operand.stream for operand in operands if operand.stream and operand.stream != (stream or 1)}
    shifts: dict[Operand, int] = {}
    with contextlib.ExitStack() as loans:
        for (low, high), group in _overlapping_groups([operand for operand in operands if operand.on_host]):
            writable = any(operand.writable for operand in group)
            data = dlpack.view_of(low, (high - low,), 1, group, writable) if high > low else np.empty(0, np.uint8)
            shift = loans.enter_context(device.borrow(data, stream)) - low
            shifts |= dict.fromkeys(group, shift)
        for other in foreign:
            device.order(other, stream)
        moved = [value.shifted(shifts.get(value, 0)) if isinstance(value, Operand) else None for value in values]
        yield tuple(there.address if there else value for there, value in zip(moved, values, strict=True)), moved
        for other in foreign:
            device.order(stream, other)
        for operand in outputs:
            if operand.on_host and not device.is_simulated and operand.extent != (operand.address, operand.address):
                _copy_back(operand, shifts[operand], device, stream)
