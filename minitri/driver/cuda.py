"""A GPU, through the CUDA driver API.

Each device works in its primary context, the one that torch, CuPy and the CUDA runtime use, so all share memory and
streams. A context is current in a thread, not in a process; `_call` makes ours current and then restores the caller's.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import struct
import threading
from collections.abc import Callable, Sequence
from typing import Any

from cuda.bindings import driver as cu

from minitri.driver import cuda_linker
from minitri.driver.cuda_errors import FORKED, checked, failure
from minitri.driver.device import (
    LEGACY_STREAM,
    Assembler,
    Bytes,
    Device,
    Extent,
    Grid,
    Loaded,
    Properties,
    Shortcut,
    Start,
    TensorMapShape,
)
from minitri.driver.program import TENSOR_MAP_BYTES, Program
from minitri.driver.ptxas import UnknownGpu
from minitri.errors import DriverError, LinkError, OutOfResources
from minitri.external.linking import has_copies, linked_libraries, needs_linking
from minitri.target import PORTABLE_CLUSTER, TARGETS

_PROPERTIES = (
    "MULTIPROCESSOR_COUNT", "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN", "CLOCK_RATE", "MEMORY_CLOCK_RATE",
    "GLOBAL_MEMORY_BUS_WIDTH",
)  # fmt: skip
_WRONG_CONTEXT = ("CUDA_ERROR_INVALID_CONTEXT", "CUDA_ERROR_INVALID_HANDLE")
_PER_THREAD_STREAM = 2  # like the legacy stream's, this handle means a different stream in each context
_UNKNOWN_ADDRESS = ("CUDA_ERROR_INVALID_VALUE", "CUDA_ERROR_NOT_FOUND")
_NO_NEW_PEER = (
    "CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED",
    "CUDA_ERROR_PEER_ACCESS_UNSUPPORTED",
    "CUDA_ERROR_TOO_MANY_PEERS",
)
_UNREADABLE_CUBIN = ("CUDA_ERROR_INVALID_IMAGE", "CUDA_ERROR_NO_BINARY_FOR_GPU", "CUDA_ERROR_UNSUPPORTED_PTX_VERSION")
_SMALL_TENSOR = 128 << 10  # bytes
_LARGE_TENSOR_BIT = 85  # of a tensor map
# The usual course of `start`, below. A launch that fails has started nothing, so `start` may try it again.
_SHORTCUT = """\
if x and y and z:
    data, addresses = {name}_block.place
    {name}_pack(data, 0, {values})
    if not {name}_launch(
        {name}_function, x, y, z, {name}_threads, 1, 1, {name}_shared, {name}_streams[stream], addresses, 0
    )[0]:
        {name}_mark_busy(stream)
        return {name}"""


def start_driver() -> int:
    """Gives the number of GPUs."""
    checked(cu.cuInit(0), "starting the driver")
    return int(checked(cu.cuDeviceGetCount(), "counting the GPUs"))


def capability_of(ordinal: int) -> int:
    """90 for 9.0. Asking takes no context."""
    handle = checked(cu.cuDeviceGet(ordinal), f"opening GPU {ordinal}")
    major, minor = (_attribute(handle, f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
    return 10 * major + minor


def _attribute(handle: Any, name: str) -> int:
    attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(checked(cu.cuDeviceGetAttribute(attribute, handle), f"asking for the GPU's {name}"))


def driver_version() -> str:
    major, rest = divmod(checked(cu.cuDriverGetVersion(), "asking the driver's version"), 1000)
    return f"{major}.{rest // 10}"


def current_ordinal() -> int:
    """The GPU of this thread's context, or the first if the thread has none."""
    # Asking for the device of no context would do, but compute-sanitizer counts that as an error.
    status, context = cu.cuCtxGetCurrent()
    return 0 if status or not int(context) else int(checked(cu.cuCtxGetDevice(), "asking for the current GPU"))


def _aligned(size: int) -> ctypes.Array[ctypes.c_char]:
    """Bytes at an address that suits a tensor map."""
    spare = ctypes.create_string_buffer(size + TENSOR_MAP_BYTES)
    return (ctypes.c_char * size).from_buffer(spare, -ctypes.addressof(spare) % TENSOR_MAP_BYTES)


class _ParameterBlock(threading.local):
    """Where one thread packs one kernel's parameters. The driver takes an array with the address of each."""

    def __init__(self, layout: struct.Struct, offsets: Sequence[int]) -> None:
        self.data = _aligned(layout.size)
        self.addresses = (ctypes.c_void_p * len(offsets))(*(ctypes.addressof(self.data) + at for at in offsets))
        self.place = memoryview(self.data), ctypes.addressof(self.addresses) if offsets else 0


class _Streams(dict[int, Any]):
    """The bindings' object for each stream. Given an integer, they would make a new one in every launch."""

    def __missing__(self, stream: int) -> Any:
        if len(self) > 1024:
            self.clear()
        return self.setdefault(stream, cu.CUstream(stream))


class CudaDevice(Device):
    is_simulated = False

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self._process = os.getpid()
        self._handle = checked(cu.cuDeviceGet(ordinal), f"opening GPU {ordinal}")
        self._context = checked(cu.cuDevicePrimaryCtxRetain(self._handle), f"opening GPU {ordinal}")
        self._streams = _Streams()
        self.busy_streams: set[int] = set()
        self._dropped: list[int] = []
        self._spare_streams: list[int] = []
        name = checked(cu.cuDeviceGetName(128, self._handle), "asking the GPU's name").partition(b"\0")[0].decode()
        figures = (_attribute(self._handle, each) for each in _PROPERTIES)
        self.properties = Properties(name, capability_of(ordinal), *figures)
        self.is_capturing: Callable[[], bool] = lambda: False

    def make_current(self) -> int | None:
        if os.getpid() != self._process:
            raise DriverError(FORKED)
        doing = "choosing a GPU"
        before = int(checked(cu.cuCtxGetCurrent(), doing))
        if before == int(self._context):
            return None
        checked(cu.cuCtxSetCurrent(self._context), doing)
        # A thread with no context counts as being on the first GPU, so it may as well keep that one's.
        return before if before or self.ordinal else None

    def restore_current(self, before: int | None) -> None:
        if before is not None:
            checked(cu.cuCtxSetCurrent(cu.CUcontext(before)), "choosing a GPU")

    def _call(self, doing: str, function: Callable[..., Any], *arguments: Any) -> Any:
        before = self.make_current()
        try:
            return checked(function(*arguments), doing)
        finally:
            self.restore_current(before)

    def _attempt(self, harmless: Sequence[str], doing: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """As `_call`, but these failures give None."""
        try:
            return self._call(doing, function, *arguments)
        except DriverError as error:
            if error.code not in harmless:
                raise
        return None

    # Memory

    def free_bytes(self) -> float:
        return int(self._call("asking how much memory is free", lambda: cu.cuMemGetInfo()[:2]))

    def allocate(self, nbytes: int) -> int:
        return int(self._call(f"allocating {nbytes:,} bytes", cu.cuMemAlloc, max(nbytes, 1)))

    def free(self, address: int) -> None:
        """The garbage collector calls this at any moment. While a graph is being captured, it must be put off."""
        self._dropped.append(address)
        # After a fork or a kernel's fault every call fails, and the next one that the program makes itself says why.
        with contextlib.suppress(DriverError):
            if not self.is_capturing():
                self._free_dropped()

    def _free_dropped(self) -> None:
        addresses = []
        with contextlib.suppress(IndexError):  # other threads may be taking addresses too
            while True:
                addresses.append(self._dropped.pop())
        try:
            self.synchronize()
            while addresses:
                self._call("freeing memory", cu.cuMemFree, addresses.pop())
        finally:
            self._dropped.extend(addresses)  # the wait fails while any stream is being captured

    def upload(self, address: int, data: Bytes, stream: int) -> None:
        self._transfer("copying to the GPU", cu.cuMemcpyHtoDAsync, address, data.ctypes.data, len(data), stream)

    def download(self, address: int, data: Bytes, stream: int) -> None:
        self._transfer("copying from the GPU", cu.cuMemcpyDtoHAsync, data.ctypes.data, address, len(data), stream)

    def _transfer(self, doing: str, copy: Callable[..., Any], to: int, source: int, nbytes: int, stream: int) -> None:
        if nbytes:
            self._call(doing, copy, to, source, nbytes, stream)
            self._call(doing, cu.cuStreamSynchronize, stream)

    def copy(self, destination: int, source: int, nbytes: int, stream: int) -> None:
        self._call("copying on the GPU", cu.cuMemcpyAsync, destination, source, nbytes, stream)
        self.busy_streams.add(stream)

    def clear(self, address: int, nbytes: int, stream: int) -> None:
        self._call("clearing memory", cu.cuMemsetD8Async, address, 0, nbytes, stream)
        self.busy_streams.add(stream)

    # Pointers

    def _pointer_attribute(self, name: str, address: int) -> int | None:
        attribute = getattr(cu.CUpointer_attribute, f"CU_POINTER_ATTRIBUTE_{name}")
        value = self._attempt(_UNKNOWN_ADDRESS, "checking a pointer", cu.cuPointerGetAttribute, attribute, address)
        return None if value is None else int(value)

    def device_address(self, address: int) -> int | None:
        """Registered host memory may have another address here. Another GPU's memory has one once it is a peer."""
        found = self._pointer_attribute("DEVICE_POINTER", address)
        if found is None and (ordinal := self.ordinal_of(address)) != self.ordinal:
            self._enable_peer_access(ordinal)
            return self._pointer_attribute("DEVICE_POINTER", address)
        return found

    def _enable_peer_access(self, ordinal: int) -> None:
        doing = f"giving GPU {self.ordinal} access to the memory of GPU {ordinal}"
        peer = self._call(doing, cu.cuDeviceGet, ordinal)
        if self._call(doing, cu.cuDeviceCanAccessPeer, self._handle, peer):
            context = self._call(doing, cu.cuDevicePrimaryCtxRetain, peer)
            self._attempt(_NO_NEW_PEER, doing, cu.cuCtxEnablePeerAccess, context, 0)

    def ordinal_of(self, address: int) -> int:
        ordinal = self._pointer_attribute("DEVICE_ORDINAL", address)
        if ordinal is None or ordinal == self.ordinal:
            return self.ordinal
        is_on_a_gpu = self._pointer_attribute("MEMORY_TYPE", address) == int(cu.CUmemorytype.CU_MEMORYTYPE_DEVICE)
        return ordinal if is_on_a_gpu and ordinal >= 0 else self.ordinal

    def unreachable(self, address: int) -> str | None:
        if self.device_address(address) is not None:
            return None
        ordinal = self.ordinal_of(address)
        return "in host memory" if ordinal == self.ordinal else f"on cuda:{ordinal}, which offers no peer access to it"

    def allocation(self, address: int) -> Extent | None:
        def address_range() -> tuple[Any, Extent | None]:
            status, start, nbytes = cu.cuMemGetAddressRange(address)
            return status, None if status else (int(start), int(start) + nbytes)

        extent: Extent | None = self._attempt(_UNKNOWN_ADDRESS, "checking a pointer", address_range)
        return extent

    # Streams

    def synchronize(self) -> None:
        # The set is emptied first, so that a launch which another thread makes during the wait stays in it.
        waited = self.busy_streams.copy()
        self.busy_streams.difference_update(waited)
        try:
            self._call("waiting for the GPU", cu.cuCtxSynchronize)
        except DriverError:
            self.busy_streams.update(waited)
            raise

    def is_captured(self, stream: int) -> bool:
        return stream > LEGACY_STREAM and self.stream_is_capturing(stream)

    def stream_is_capturing(self, stream: int) -> bool:
        """For the legacy stream, this fails while a stream that synchronises with it is being captured."""
        status = self._call("asking about a stream", cu.cuStreamIsCapturing, stream)
        return bool(status != cu.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE)

    def owns_stream(self, stream: int) -> bool:
        """Whether a stream can only be this device's. Every device has the default streams."""
        if stream <= _PER_THREAD_STREAM:
            return False
        return int(self._call("asking about a stream", cu.cuStreamGetCtx, stream)) == int(self._context)

    def order(self, first: int, then: int) -> None:
        self.order_across(first, self, then)

    def order_across(self, first: int, waiter: Device, then: int) -> None:
        event = self.create_event(timed=False)
        try:
            self.record_event(event, first)
            waiter.await_event(then, event)
        finally:
            self.destroy_event(event)

    def take_stream(self) -> int:
        try:
            return self._spare_streams.pop()
        except IndexError:
            return int(self._call("creating a stream", cu.cuStreamCreate, int(cu.CUstream_flags.CU_STREAM_DEFAULT)))

    def return_stream(self, stream: int) -> None:
        """It is reused and never destroyed, since a library that borrowed an array may still have its handle."""
        self._spare_streams.append(stream)

    def finish_stream(self, stream: int, wait: bool) -> bool:
        return self._is_done("waiting for a stream", cu.cuStreamSynchronize if wait else cu.cuStreamQuery, stream)

    def _is_done(self, doing: str, function: Callable[..., Any], handle: int) -> bool:
        return self._attempt(("CUDA_ERROR_NOT_READY",), doing, function, handle) is not None

    # Events

    def create_event(self, timed: bool) -> int:
        flags = cu.CUevent_flags.CU_EVENT_DEFAULT if timed else cu.CUevent_flags.CU_EVENT_DISABLE_TIMING
        return int(self._call("creating an event", cu.cuEventCreate, int(flags)))

    def destroy_event(self, event: int) -> None:
        # The garbage collector calls this too. As in `free`, a failure shows at the program's own next call.
        with contextlib.suppress(DriverError):
            self._call("destroying an event", cu.cuEventDestroy, event)

    def record_event(self, event: int, stream: int) -> None:
        self._call("recording an event", cu.cuEventRecord, event, stream)

    def await_event(self, stream: int, event: int) -> None:
        self._call("ordering two streams", cu.cuStreamWaitEvent, stream, event, 0)

    def finish_event(self, event: int, wait: bool) -> bool:
        return self._is_done("waiting for an event", cu.cuEventSynchronize if wait else cu.cuEventQuery, event)

    def elapsed(self, start: int, end: int) -> float:
        return float(self._call("reading the time between two events", _elapsed_time, start, end))

    def time(self, runs: Sequence[Callable[[], object]], before: Callable[[], object], stream: int) -> list[float]:
        events = [[self.create_event(timed=True) for _ in range(2)] for _ in runs]
        try:
            for run, (start, end) in zip(runs, events, strict=True):
                before()
                self.record_event(start, stream)
                run()
                self.record_event(end, stream)
            self.synchronize()
            return [self.elapsed(start, end) for start, end in events]
        finally:
            for pair in events:
                for event in pair:
                    self.destroy_event(event)

    # Kernels

    def load(self, program: Program, assemble: Assembler) -> Loaded:
        if program.shared > self.properties.shared_limit:
            advice = "Reduce the block sizes or `num_stages`."
            raise OutOfResources(program.shared, self.properties.shared_limit, "shared memory", advice)
        doing = f"loading {program.name}"
        module = self._load_module(program, assemble, doing)  # never unloaded: a CUDA graph may hold the function
        function = self._call(doing, cu.cuModuleGetFunction, module, program.name.encode())

        def attribute(name: str) -> Any:
            return getattr(cu.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")

        registers, local_bytes, most_threads = (
            int(self._call(doing, cu.cuFuncGetAttribute, attribute(name), function))
            for name in ("NUM_REGS", "LOCAL_SIZE_BYTES", "MAX_THREADS_PER_BLOCK")
        )
        if program.threads > most_threads:
            raise OutOfResources(program.threads, most_threads, "threads", "Reduce `num_warps` or `maxnreg`.")
        if has_copies(program.ptx) or needs_linking(program.ptx):  # a library may have shared memory of its own
            shared = program.shared + int(
                self._call(doing, cu.cuFuncGetAttribute, attribute("SHARED_SIZE_BYTES"), function)
            )
            if shared > self.properties.shared_limit:
                advice = "Its libraries take some. Reduce the block sizes or `num_stages`."
                raise OutOfResources(shared, self.properties.shared_limit, "shared memory", advice)
        if program.shared:  # more than 48 KiB has to be asked for
            limit = attribute("MAX_DYNAMIC_SHARED_SIZE_BYTES")
            self._call(doing, cu.cuFuncSetAttribute, function, limit, program.shared)
        if program.cluster > PORTABLE_CLUSTER:
            self._call(doing, cu.cuFuncSetAttribute, function, attribute("NON_PORTABLE_CLUSTER_SIZE_ALLOWED"), 1)
        return Loaded(self._starter(program, function), int(function), registers, local_bytes, int(module))

    def _load_module(self, program: Program, assemble: Assembler, doing: str) -> Any:
        target = TARGETS[program.target]
        capability = self.properties.capability
        if not target.runs_on(capability):
            raise DriverError(
                f"{program.name} was compiled for {target.name}, which does not run on {self.properties.name} "
                f"(compute capability {capability / 10}). Unset MINITRI_ARCH, or name an older target."
            )
        # PTX for an older target runs on a newer GPU, but machine code does not.
        gpu = target.name if target.capability == capability else f"sm_{capability}"
        libraries = linked_libraries(program.ptx)
        for library in libraries:
            cuda_linker.check_gpu(library, capability)
        try:
            assembly = assemble(gpu)
        except UnknownGpu:  # the driver knows every GPU that it runs, and has an assembler of its own
            assembly = None
        if libraries:
            if assembly is not None:
                with contextlib.suppress(LinkError):  # a driver older than ptxas may still read the PTX
                    return cuda_linker.load_linked(self._call, program.name, gpu, assembly.cubin, libraries)
            return cuda_linker.load_linked(self._call, program.name, gpu, program.ptx.encode() + b"\0", libraries)
        if assembly is not None:
            try:
                return self._call(doing, cu.cuModuleLoadData, assembly.cubin)
            except DriverError as error:
                if error.code not in _UNREADABLE_CUBIN:  # a driver older than ptxas may still read the PTX
                    raise
        doing += f" (PTX {target.ptx_version}, with a driver for CUDA {driver_version()})"
        return self._call(doing, cu.cuModuleLoadData, program.ptx.encode() + b"\0")

    def _starter(self, program: Program, function: Any) -> Start:
        layout, offsets = program.parameter_block()
        block = _ParameterBlock(layout, offsets)
        pack = layout.pack_into
        launch = _launch_with_attributes(program) if program.cooperative or program.pdl else cu.cuLaunchKernel
        threads = program.threads
        shared = program.shared
        streams = self._streams
        mark_busy = self.busy_streams.add

        def start(grid: Grid, stream: int, values: Sequence[Any], _: object = None) -> None:
            x, y, z = grid
            if not (x and y and z):
                return
            data, addresses = block.place
            try:
                pack(data, 0, *values)
            except OverflowError:
                pack(data, 0, *program.packable(values))
            (status,) = launch(function, x, y, z, threads, 1, 1, shared, streams[stream], addresses, 0)
            if status:
                doing = f"launching {program.name}"
                if status.name not in _WRONG_CONTEXT:  # asking first would slow every launch
                    raise failure(status, doing)
                before = self.make_current()
                try:
                    checked(launch(function, x, y, z, threads, 1, 1, shared, streams[stream], addresses, 0), doing)
                finally:  # a thread that had no context keeps ours, which makes its next launch quick
                    self.restore_current(before or None)
            mark_busy(stream)

        names = {"block": block, "pack": pack, "launch": launch, "function": function, "threads": threads}
        names |= {"shared": shared, "streams": streams, "mark_busy": mark_busy}
        vars(start)["shortcut"] = Shortcut(_SHORTCUT, names)
        return start

    def tensor_map(self, address: int, shape: TensorMapShape) -> bytes:
        result = _aligned(TENSOR_MAP_BYTES)
        rank = len(shape.shape)
        wide = ctypes.c_uint64 * rank
        narrow = ctypes.c_uint32 * rank
        element, swizzle, padding = shape.enumerators
        box: list[Any] = [narrow(*shape.as_encoded().box)]
        steps = [1] * rank
        if shape.window:
            lower, upper, steps[1:-1] = zip(*shape.window, strict=True)
            corner = ctypes.c_int * len(shape.window)
            box = [corner(*lower), corner(*upper), *shape.box]
        self._call(
            f"encoding the tensor map {shape}",
            lambda *arguments: (cu.CUresult(_tensor_map_encoder(bool(shape.window))(*arguments)),),
            result,
            int(getattr(cu.CUtensorMapDataType, element)),
            rank,
            address,
            wide(*shape.as_encoded().shape),
            wide(*shape.strides),
            *box,
            narrow(*steps),
            int(cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE),
            int(getattr(cu.CUtensorMapSwizzle, swizzle)),
            int(cu.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B),
            int(getattr(cu.CUtensorMapFloatOOBfill, padding)),
        )
        data = bytearray(result)
        if shape.is_documented and shape.reach < _SMALL_TENSOR and _misjudges_small_tensors():
            data[_LARGE_TENSOR_BIT // 8] &= ~(1 << _LARGE_TENSOR_BIT % 8)
        return bytes(data)


@functools.cache
def _misjudges_small_tensors() -> bool:
    """On Blackwell these drivers may set a bit that makes a small tensor with padded rows fault now and then.

    NVIDIA's release notes for driver 595.71.05 say to clear it.
    """
    return tuple(map(int, driver_version().split("."))) <= (13, 2)


def _driver_function(name: str, *parameters: Any) -> Callable[..., int]:
    """A function of the driver as CUDA 12.0 has it, without the bindings' wrapper."""
    status, function, _ = cu.cuGetProcAddress(name.encode(), 12000, 0)
    if status or not function:
        raise DriverError(f"{name} needs a driver for CUDA 12. Update the NVIDIA driver.")
    return ctypes.CFUNCTYPE(ctypes.c_int, *parameters)(int(function))


@functools.cache
def _tensor_map_encoder(is_im2col: bool) -> Callable[..., int]:
    """The driver's own function. It needs its result aligned to 64 bytes, which the bindings' wrapper is not."""
    pointer = ctypes.c_void_p
    number = ctypes.c_int
    name = "cuTensorMapEncodeIm2col" if is_im2col else "cuTensorMapEncodeTiled"
    box = [pointer, pointer, number, number] if is_im2col else [pointer]
    return _driver_function(name, pointer, number, number, *[pointer] * 3, *box, pointer, *[number] * 4)


def _elapsed_time(start: int, end: int) -> Any:
    """`cuEventElapsedTime`. From release 13 the bindings call a version of it that drivers before CUDA 12.8 lack."""
    try:
        return cu.cuEventElapsedTime(start, end)
    except RuntimeError:  # how the bindings say that they found no such function
        milliseconds = ctypes.c_float()
        older = _driver_function("cuEventElapsedTime", *[ctypes.c_void_p] * 3)
        status = older(ctypes.addressof(milliseconds), start, end)
        return cu.CUresult(status), milliseconds.value


def _launch_with_attributes(program: Program) -> Callable[..., Any]:
    """A function like `cuLaunchKernel`, for the launches that need the slower `cuLaunchKernelEx`."""
    cooperative = cu.CUlaunchAttribute()
    overlapping = cu.CUlaunchAttribute()
    cooperative.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
    cooperative.value.cooperative = 1
    overlapping.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    overlapping.value.programmaticStreamSerializationAllowed = 1
    attributes = [cooperative] * program.cooperative + [overlapping] * program.pdl

    def launch(function: Any, *arguments: Any) -> Any:
        config = cu.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = arguments[:3]
        config.blockDimX, config.blockDimY, config.blockDimZ = arguments[3:6]
        config.sharedMemBytes, config.hStream, addresses, extra = arguments[6:]
        config.attrs = attributes
        config.numAttrs = len(attributes)
        return cu.cuLaunchKernelEx(config, function, addresses, extra)

    return launch
