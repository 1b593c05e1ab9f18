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
from numpy.typing import NDArray

from minitri.driver import dlpack
from minitri.driver.array import DeviceArray
from minitri.driver.backend import Place, captured_stream, current_stream, device_number
from minitri.driver.device import LEGACY_STREAM, Bytes, Device, Extent
from minitri.driver.dtypes import element_type, from_typestr
from minitri.driver.geometry import Geometry
from minitri.ir.types import DType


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
    stream: Place | None = None  # where its own library works on it
    misplaced: str | None = None  # where it lies, if the device cannot use it
    shift: int = 0  # how far the device's address is from the array's own

    @property
    def verbatim(self) -> bool:
        """Whether a launch needs to do nothing but pass the array's own address."""
        return not (self.on_host or self.misplaced or self.shift or self.stream)

    def shifted(self, by: int) -> Operand:
        if not by:
            return self
        extent = self.extent and (self.extent[0] + by, self.extent[1] + by)
        return attrs.evolve(self, address=self.address + by, extent=extent, shift=self.shift + by)

    def own_elements(self, span: Bytes | None = None) -> NDArray[Any]:
        """A view of a host array's elements, and of nothing between them, which may belong to another thread.

        With `span`, a copy of the bytes of the array's extent, it is the same view of that copy.
        """
        low, high = self.extent or (0, 0)
        if span is None:
            span = dlpack.view_of(low, (high - low,), 1, self.owner)
        if self.elements is None:
            return span
        shape, strides = self.elements
        return np.ndarray(shape, f"u{self.dtype.bytes}", span, self.address - low, strides)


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
    if strides is None:
        return address, address + math.prod(shape) * itemsize
    return Geometry(address, tuple(shape), tuple(strides), itemsize).span


def _element(name: str, dtype: Any) -> DType:
    if not getattr(dtype, "isnative", True):
        raise TypeError(f"argument '{name}' is byte-swapped. Convert it with `.astype(array.dtype.newbyteorder())`.")
    element = element_type(dtype)
    if element is None:
        raise TypeError(f"argument '{name}' has elements of type {dtype}, which kernels do not have")
    return element


def _located(operand: Operand, device: Device) -> Operand:
    """An operand as the device's kernels reach it. It may lie on the device, on a peer, or in pinned host memory."""
    if not operand.address:
        return operand
    address = device.device_address(operand.address)
    if address is None:
        return attrs.evolve(operand, misplaced=device.unreachable(operand.address))
    return operand.shifted(address - operand.address)


def _from_device_array(name: str, array: DeviceArray, device: Device, stream: int) -> Operand:
    operand = Operand(name, array.element, array.address, array.extent, array)
    if array.device is device:
        return operand
    if device.is_simulated or array.device.is_simulated:
        return attrs.evolve(operand, misplaced=f"on {array.device}")
    # The array's own methods wait only for its own device, which must therefore wait for this launch.
    operand.stream = array.device, current_stream(array.device) or LEGACY_STREAM
    return _located(operand, device)


def _from_numpy(name: str, array: Any, device: Device, stream: int) -> Operand:
    dtype = _element(name, array.dtype)
    address = array.ctypes.data
    if not array.flags.aligned:
        raise ValueError(f"argument '{name}' is not aligned to the size of its elements. Pass a copy.")
    extent = _span(address, array.shape, array.strides, dtype.bytes)
    return Operand(name, dtype, address, extent, array, True, (array.shape, array.strides), array.flags.writeable)


def _from_torch(name: str, tensor: Any, device: Device, stream: int) -> Operand:
    address = tensor.data_ptr()
    # torch gives an empty view a null pointer, through which none of its storage can be reached.
    operand = Operand(name, _element(name, tensor.dtype), address, extent_of(tensor) if address else (0, 0), tensor)
    if device.is_simulated and tensor.is_cpu:
        operand.on_host = True
    elif device.is_simulated or not (tensor.is_cpu or tensor.is_cuda):
        operand.misplaced = f"on {tensor.device}"
    elif tensor.get_device() != device.ordinal:
        return _located(operand, device)
    return operand


def _from_cuda_interface(name: str, array: Any, device: Device, stream: int) -> Operand:
    interface = array.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise TypeError(f"argument '{name}' is a masked array, which kernels cannot take")
    # The interface has no name for bfloat16 or fp8, but the array's own dtype does, and so does DLPack.
    own = getattr(array, "dtype", None)
    stated = own if isinstance(own, np.dtype) else from_typestr(interface["typestr"])
    if element_type(stated) is None and hasattr(array, "__dlpack__") and interface["typestr"][1] == "V":
        return _from_dlpack(name, array, device, stream)
    dtype = _element(name, stated)
    address, read_only = interface["data"]
    extent = _span(address, interface["shape"], interface.get("strides"), dtype.bytes)
    operand = _located(Operand(name, dtype, address, extent, array, writable=not read_only), device)
    if (theirs := interface.get("stream")) and not operand.misplaced:
        ordinal = device.ordinal_of(address) if address else device.ordinal
        is_ours = ordinal == device.ordinal or device.owns_stream(theirs)
        operand.stream = device if is_ours else device_number(ordinal), theirs
    return operand


def _from_dlpack(name: str, array: Any, device: Device, stream: int) -> Operand:
    kind, ordinal = array.__dlpack_device__()
    theirs: Place | None = None
    if kind in (dlpack.CPU, dlpack.PINNED):
        capsule = dlpack.borrow(array, None)
    elif kind == dlpack.CUDA and ordinal != device.ordinal:  # the lender takes any stream to be of its own device
        capsule = dlpack.borrow(array, LEGACY_STREAM)
        theirs = device_number(ordinal), LEGACY_STREAM
    elif captured := (stream if device.is_captured(stream) else captured_stream(device)):
        capsule = dlpack.borrow(array, dlpack.NO_ORDER)  # a graph cannot wait for work outside it
        theirs = device, captured
    else:
        capsule = dlpack.borrow(array, stream or LEGACY_STREAM)
    address, dtype, shape, strides, writable = dlpack.read(capsule)
    if dtype is None:
        raise TypeError(f"argument '{name}' has elements of a type that kernels do not have")
    extent = _span(address, shape, strides, dtype.bytes)
    elements = None if strides is None else (shape, strides)
    operand = Operand(name, dtype, address, extent, capsule, kind == dlpack.CPU, elements, writable, theirs)
    return operand if operand.on_host else _located(operand, device)


def _from_pointer(name: str, array: Any, device: Device, stream: int) -> Operand:
    dtype = _element(name, array.dtype)
    address = array.data_ptr()
    # It may wrap an array, to give it another type or other strides. That array says where the memory is.
    base = getattr(array, "base", getattr(array, "_base", None))
    if base is None and is_torch_tensor(type(data := getattr(array, "data", None))):
        base = data
    inner = None if base is None else describe(name, base, device, stream)
    if inner is not None and inner.extent is not None and inner.extent[0] <= address + inner.shift <= inner.extent[1]:
        address += inner.shift
        is_alike = inner.address == address and inner.dtype.bytes == dtype.bytes
        return attrs.evolve(inner, dtype=dtype, address=address, elements=inner.elements if is_alike else None)
    return _located(Operand(name, dtype, address, None, array), device)


def _is_jax_tracer(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("jax.core"), "Tracer", ()))


def _refuse_tracer(name: str, tracer: Any, device: Device, stream: int) -> Operand:
    raise TypeError(
        f"argument '{name}' is being traced by JAX, and has no memory yet. Inside `jax.jit`, `jax.vmap` and their "
        "like, launch with `minitri.jax.triton_call(*inputs, kernel=..., out_shape=..., grid=...)`."
    )


# The first that fits. torch has both protocols too, but they cost more than a launch.
_READERS: tuple[tuple[Callable[[Any], bool], Callable[[str, Any, Device, int], Operand]], ...] = (
    (lambda value: isinstance(value, DeviceArray), _from_device_array),
    (lambda value: is_torch_tensor(type(value)), _from_torch),
    (lambda value: isinstance(value, np.ndarray), _from_numpy),
    (_is_jax_tracer, _refuse_tracer),
    (lambda value: hasattr(value, "__cuda_array_interface__"), _from_cuda_interface),
    (lambda value: hasattr(value, "__dlpack__"), _from_dlpack),
    (lambda value: hasattr(value, "data_ptr") and hasattr(value, "dtype"), _from_pointer),
)


def describe(name: str, value: Any, device: Device, stream: int) -> Operand | None:
    """None if the value is not an array."""
    return next((read(name, value, device, stream) for fits, read in _READERS if fits(value)), None)


def overlapping_groups(operands: Sequence[Operand]) -> Iterator[tuple[Extent, list[Operand]]]:
    """Arrays that overlap are copied as one piece, so that a write through one shows through the others."""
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
    low, high = operand.extent or (0, 0)
    elements = operand.own_elements()
    if elements.nbytes == high - low:
        device.download(low + shift, dlpack.view_of(low, (high - low,), 1, operand.owner), stream)
        return
    result = np.empty(high - low, np.uint8)
    device.download(low + shift, result, stream)
    elements[...] = operand.own_elements(result)


def _streams_of(values: Sequence[Any]) -> list[Place]:
    return list(dict.fromkeys(value.stream for value in values if isinstance(value, Operand) and value.stream))


def launch_stream(values: Sequence[Any], device: Device, stream: int) -> int:
    """The stream for a launch. The default stream cannot join a graph, so it gives way to an array's captured one."""
    if stream > LEGACY_STREAM:
        return stream
    return next((other for home, other in _streams_of(values) if home is device and home.is_captured(other)), stream)


def _streams_to_order(values: Sequence[Any], device: Device, stream: int) -> list[Place]:
    """The arrays' streams, which the launch waits for and which then wait for it."""
    others = [place for place in _streams_of(values) if place != (device, stream or LEGACY_STREAM)]
    captured = [(home, other) for home, other in others if home.is_captured(other)]
    # A graph can neither wait for a stream outside it, nor be waited for by one.
    return captured if captured or (others and device.is_captured(stream)) else others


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
    foreign = _streams_to_order(operands, device, stream)
    shifts: dict[Operand, int] = {}
    with contextlib.ExitStack() as loans:
        # A null pointer stays null, as it does on a GPU, where a kernel may test for it.
        for (low, high), group in overlapping_groups([each for each in operands if each.on_host and each.address]):
            writable = any(operand.writable for operand in group)
            data = dlpack.view_of(low, (high - low,), 1, group, writable) if high > low else np.empty(0, np.uint8)
            shift = loans.enter_context(device.borrow(data, stream)) - low
            shifts |= dict.fromkeys(group, shift)
        for home, other in foreign:
            home.order_across(other, device, stream)
        moved = [value.shifted(shifts.get(value, 0)) if isinstance(value, Operand) else None for value in values]
        yield tuple(there.address if there else value for there, value in zip(moved, values, strict=True)), moved
        for home, other in foreign:
            device.order_across(stream, home, other)
        for operand in outputs:
            if operand.on_host and not device.is_simulated and operand.extent != (operand.address, operand.address):
                _copy_back(operand, shifts[operand], device, stream)
