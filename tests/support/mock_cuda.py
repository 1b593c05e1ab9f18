"""A stand-in for libcuda, so that the CUDA path runs on a machine with no GPU.

The real cuda.bindings load it, so every argument goes through their conversions and arrives as C would get it. A few
lines of C hand each look-up of a function to Python. Two GPUs are simulated, and contexts are checked as the driver
checks them. Work is done at once, but is reported as unfinished until something waits for it.
"""

import ctypes
import itertools
import re
import shutil
import subprocess
import sys
import threading
import time
import traceback
from ctypes import c_char_p, c_float, c_int, c_size_t, c_uint, c_uint64
from types import SimpleNamespace

import numpy as np
import pytest

from minitri import sim
from minitri.driver import backend

SHIM = """
void *(*look_up)(const char *);
int cuGetProcAddress_v2(const char *name, void **function, int version, unsigned long flags, int *status) {
    *function = version <= 12020 ? look_up(name) : 0;  /* a driver has no functions newer than itself */
    if (status) *status = !*function;
    return 0;
}
"""
INVALID_VALUE, OUT_OF_MEMORY, INVALID_IMAGE, INVALID_CONTEXT, INVALID_HANDLE, ILLEGAL_ADDRESS = 1, 2, 200, 201, 400, 700
NOT_FOUND, ALREADY_ENABLED, NO_PEER_ACCESS, CAPTURE_UNSUPPORTED, CAPTURE_ISOLATION = 500, 704, 217, 900, 905
NOT_READY = 600
LINK_FAILED = 999
ATTRIBUTES = {16: 3, 97: 227 * 1024, 13: 1_980_000, 36: 2_619_000, 37: 5120}
CONTEXTS = 0x1000, 0x2000
CAPACITY = 64 << 20
PARAMETER = re.compile(r"\.param\s+(?:\.align\s+(\d+)\s+)?\.[a-z]+(\d+)[^,)\[]*(?:\[(\d+)\])?")
TYPES = {"p": c_uint64, "i": c_int, "u": c_uint, "n": c_size_t, "s": c_char_p}


class LaunchConfig(ctypes.Structure):
    _fields_ = [("sizes", c_uint * 7), ("stream", c_uint64), ("attributes", c_uint64), ("count", c_uint)]


def put(address, value, kind=c_uint64):
    kind.from_address(address).value = value


def array(address, count, kind=c_uint64):
    return list((kind * count).from_address(address)) if count else []


def host(address, nbytes):
    return np.frombuffer((ctypes.c_char * nbytes).from_address(address), np.uint8)


def api(signature, needs_context=True):
    def declare(function):
        function.signature, function.needs_context = signature, needs_context
        return function

    return declare


class MockDriver:
    def __init__(self):
        self.memory, self.lock, self.thread = sim.Memory(), threading.RLock(), threading.local()
        self.allocations, self.modules, self.callbacks = {}, {}, {}
        self.created_streams = {}  # stream -> its context
        self.handles = itertools.count(0x10000, 16)
        self.reset()

    def reset(self):
        self.log = []  # (function, arguments)
        self.failures = {}  # function -> the status that it is to give
        self.cubins = {}  # machine code -> its PTX; any other is too new for this driver
        self.links = {}  # the linker's states that have not been destroyed
        self.link_target = None
        self.attributes = []
        self.capturing = set()  # streams
        self.captured_events = set()
        self.events = {}  # event -> when it was recorded, or None
        self.event_contexts = {}
        self.untimed_events = set()
        self.unfinished_events = {}  # event -> its stream
        self.unfinished_streams = set()
        self.stream_contexts = dict(self.created_streams)  # a stream that is not here belongs to every context
        self.capability = 90
        self.most_threads = 1024
        self.free_bytes = CAPACITY
        self.can_access_peer = False
        self.peers = set()  # (context, the context whose memory it may use)
        self.registered = []  # (host address, bytes, device address)
        self.reservations = []  # (address, bytes) of ranges that cuMemAddressReserve is to seem to have given
        self.generation = next(self.handles)  # a context that has been reset keeps its handle, and has a new id
        self.runs_kernels = True
        self.context = None

    def calls(self, name):
        return [arguments for function, arguments in self.log if function == name]

    def register(self, data):
        """As cuMemHostRegister does on a system where the device has its own address for the bytes."""
        self.registered.append((data.ctypes.data, data.nbytes, self.memory.map(data.reshape(-1).view(np.uint8))))

    @property
    def context(self):
        return getattr(self.thread, "context", None)

    @context.setter
    def context(self, context):
        self.thread.context = context

    def look_up(self, name):
        name = name.decode()
        if name == "cuGetProcAddress":
            return ctypes.cast(self.library.cuGetProcAddress_v2, ctypes.c_void_p).value
        if not hasattr(self, name):
            return None
        function = getattr(self, name)

        def call(*arguments):
            self.log.append((name, arguments))
            if function.needs_context and not self.context:
                return INVALID_CONTEXT
            try:
                with self.lock:
                    return self.failures.get(name) or function(*arguments) or 0
            except sim.SimulationError:
                traceback.print_exc()
                return ILLEGAL_ADDRESS
            except Exception:
                traceback.print_exc()
                return 999

        if name not in self.callbacks:
            self.callbacks[name] = ctypes.CFUNCTYPE(c_int, *(TYPES[code] for code in function.signature))(call)
        return ctypes.cast(self.callbacks[name], ctypes.c_void_p).value

    # Devices and contexts

    @api("u", False)
    def cuInit(self, flags):
        return INVALID_VALUE if flags else 0

    @api("p", False)
    def cuDriverGetVersion(self, out):
        put(out, 12020, c_int)

    @api("p", False)
    def cuDeviceGetCount(self, out):
        put(out, len(CONTEXTS), c_int)

    @api("pi", False)
    def cuDeviceGet(self, out, ordinal):
        put(out, ordinal, c_int)

    @api("pii", False)
    def cuDeviceGetName(self, out, length, device):
        ctypes.memmove(out, b"Mock H100\0", 10)

    @api("pii", False)
    def cuDeviceGetAttribute(self, out, attribute, device):
        put(out, (ATTRIBUTES | {75: self.capability // 10, 76: self.capability % 10})[attribute], c_int)

    @api("pii", False)
    def cuDeviceCanAccessPeer(self, out, device, peer):
        put(out, self.can_access_peer and device != peer, c_int)

    @api("pu")
    def cuCtxEnablePeerAccess(self, peer, flags):
        if flags or peer == self.context or peer not in CONTEXTS:
            return INVALID_VALUE
        if not self.can_access_peer or (self.context, peer) in self.peers:
            return ALREADY_ENABLED if self.can_access_peer else NO_PEER_ACCESS
        self.peers.add((self.context, peer))

    @api("pi", False)
    def cuDevicePrimaryCtxRetain(self, out, device):
        put(out, CONTEXTS[device])

    @api("p", False)
    def cuCtxGetCurrent(self, out):
        put(out, self.context or 0)

    @api("p", False)
    def cuCtxSetCurrent(self, context):
        self.context = context

    @api("p")
    def cuCtxGetDevice(self, out):
        put(out, CONTEXTS.index(self.context), c_int)

    @api("pp", False)
    def cuCtxGetId(self, context, out):
        put(out, self.generation + CONTEXTS.index(context))

    @api("")
    def cuCtxSynchronize(self):
        if self.capturing:
            return CAPTURE_UNSUPPORTED
        self.unfinished_streams.clear()
        self.unfinished_events.clear()

    # Memory

    @api("pn")
    def cuMemAlloc(self, out, nbytes):
        if not 0 < nbytes <= self.free_bytes:
            return OUT_OF_MEMORY if nbytes else INVALID_VALUE
        address = self.memory.allocate(nbytes)
        self.allocations[address] = CONTEXTS.index(self.context)
        put(out, address)

    @api("pp")
    def cuMemGetInfo(self, free, total):
        put(free, self.free_bytes)
        put(total, CAPACITY)

    @api("ppp")
    def cuMemGetAddressRange(self, start, nbytes, address):
        allocation = self.memory.near(address)
        if allocation is None or not allocation.address <= address < allocation.end:
            return NOT_FOUND
        put(start, allocation.address)
        put(nbytes, allocation.end - allocation.address)

    @api("p")
    def cuMemFree(self, address):
        del self.allocations[address]
        self.memory.free(address)

    @api("ppnp")
    def cuMemcpyHtoDAsync(self, to, source, nbytes, stream):
        self.memory.view(to, nbytes)[:] = host(source, nbytes)

    @api("ppnp")
    def cuMemcpyDtoHAsync(self, to, source, nbytes, stream):
        host(to, nbytes)[:] = self.memory.view(source, nbytes)

    @api("ppnp")
    def cuMemcpyAsync(self, to, source, nbytes, stream):
        self.memory.view(to, nbytes)[:] = self.memory.view(source, nbytes)

    @api("punp")
    def cuMemsetD8Async(self, to, value, nbytes, stream):
        self.memory.view(to, nbytes)[:] = value & 255

    @api("pip", False)
    def cuPointerGetAttribute(self, out, attribute, address):
        mapped = [there + address - start for start, size, there in self.registered if 0 <= address - start < size]
        allocation = self.memory.near(address)
        if mapped:
            kind, ordinal, there = 1, 0, mapped[0]
        elif allocation is not None and allocation.address in self.allocations:
            kind, ordinal, there = 2, self.allocations[allocation.address], address
        else:
            return INVALID_VALUE
        if attribute != 3:  # which is DEVICE_POINTER
            put(out, {2: kind, 9: ordinal}[attribute], c_int)
        elif not self.context:
            return INVALID_CONTEXT
        elif mapped or self.context == CONTEXTS[ordinal] or (self.context, CONTEXTS[ordinal]) in self.peers:
            put(out, there)
        else:
            return INVALID_VALUE

    @api("uppp", False)
    def cuPointerGetAttributes(self, count, attributes, places, address):
        """The range's start and size, whether it is from cuMemAlloc, whether managed, and its pool. Unknown is 0."""
        found = [(*each, 0) for each in self.reservations if 0 <= address - each[0] < each[1]]
        near = self.memory.near(address)
        if not found and near is not None and near.address in self.allocations and near.address <= address < near.end:
            found = [(near.address, near.end - near.address, 1)]
        answers = dict(zip((11, 12, 10), found[0] if found else (0, 0, 0))) | {8: 0, 17: 0}
        for attribute, place in zip(array(attributes, count, c_int), array(places, count)):
            put(place, answers[attribute], c_uint if attribute in (8, 10) else c_uint64)

    # Streams and events

    @api("pu")
    def cuStreamCreate(self, out, flags):
        stream = next(self.handles)
        self.created_streams[stream] = self.stream_contexts[stream] = self.context
        put(out, stream)

    @api("p")
    def cuStreamSynchronize(self, stream):
        if stream in self.capturing:
            return CAPTURE_UNSUPPORTED
        self.unfinished_streams.discard(stream)
        self.unfinished_events = {event: home for event, home in self.unfinished_events.items() if home != stream}

    @api("p")
    def cuStreamQuery(self, stream):
        return NOT_READY if stream in self.unfinished_streams else 0

    @api("pp")
    def cuStreamIsCapturing(self, stream, out):
        put(out, stream in self.capturing, c_int)

    @api("pp")
    def cuStreamGetCtx(self, stream, out):
        put(out, self.stream_contexts.get(stream, self.context))

    @api("ppu")
    def cuStreamWaitEvent(self, stream, event, flags):
        if event in self.captured_events:
            if stream in (0, 1):
                return CAPTURE_UNSUPPORTED
            self.capturing.add(stream)
        elif stream in self.capturing:
            return CAPTURE_ISOLATION
        return 0 if self.events[event] else INVALID_HANDLE

    @api("pu")
    def cuEventCreate(self, out, flags):
        event = next(self.handles)
        self.events[event] = None
        self.event_contexts[event] = self.context
        if flags & 2:
            self.untimed_events.add(event)
        put(out, event)

    @api("pp")
    def cuEventRecord(self, event, stream):
        if self.event_contexts[event] != self.stream_contexts.get(stream, self.context):
            return INVALID_HANDLE
        if stream in self.capturing:
            self.captured_events.add(event)
        self.events[event] = time.perf_counter()
        self.unfinished_events[event] = stream

    @api("p")
    def cuEventQuery(self, event):
        return NOT_READY if event in self.unfinished_events else 0

    @api("p")
    def cuEventSynchronize(self, event):
        self.unfinished_events.pop(event, None)

    @api("ppp")
    def cuEventElapsedTime(self, out, start, end):
        if None in (self.events[start], self.events[end]) or self.untimed_events & {start, end}:
            return INVALID_HANDLE
        if self.unfinished_events.keys() & {start, end}:
            return NOT_READY
        put(out, (self.events[end] - self.events[start]) * 1e3, c_float)

    @api("p")
    def cuEventDestroy(self, event):
        if event not in self.events:
            return INVALID_HANDLE
        del self.events[event]

    # The linker. It joins the PTX that its inputs stand for.

    @api("uppp")
    def cuLinkCreate(self, count, names, values, out):
        options = dict(zip(array(names, count, c_int), array(values, count)))
        if options.keys() - {5, 6, 9}:  # the error log, its size, and the target
            return INVALID_VALUE
        self.link_target = options[9] & 0xFFFFFFFF if 9 in options else None
        state = next(self.handles)
        self.links[state] = SimpleNamespace(texts=[], image=None, log=host(options[5], options[6] & 0xFFFFFFFF))
        put(out, state)

    @api("pipnsupp")
    def cuLinkAddData(self, state, kind, address, nbytes, name, count, names, values):
        data = ctypes.string_at(address, nbytes)
        if kind == 1 and not data.endswith(b"\0"):
            return INVALID_VALUE
        text = data[:-1].decode() if kind == 1 else self.cubins.get(data)
        if text is None:
            return INVALID_IMAGE
        self.links[state].texts.append(text)

    @api("ppp")
    def cuLinkComplete(self, state, image, nbytes):
        link = self.links[state]
        text = "\n".join(link.texts)
        wanted, defined = (
            re.findall(rf"\.{kind} \.func\s*(?:\([^)]*\))?\s*(\w+)", text) for kind in ("extern", "visible")
        )
        for name in set(wanted) - {*defined, "vprintf"}:
            message = f"Undefined reference to '{name}'".encode()
            link.log[: len(message)] = list(message)
            return LINK_FAILED
        link.image = ctypes.create_string_buffer(b"\x7fELF linked %d." % state)
        self.cubins[link.image.value] = text
        put(image, ctypes.addressof(link.image))
        put(nbytes, len(link.image))

    @api("p")
    def cuLinkDestroy(self, state):
        if image := self.links.pop(state).image:
            del self.cubins[image.value]

    # Kernels. A function's handle leads to the same record as its module's.

    @api("pp")
    def cuModuleLoadData(self, out, image):
        if ctypes.string_at(image, 4) == b"\x7fELF":
            known = (ptx for cubin, ptx in self.cubins.items() if ctypes.string_at(image, len(cubin)) == cubin)
            ptx = next(known, None)
        else:
            ptx = ctypes.string_at(image).decode()
        if ptx is None:
            return INVALID_IMAGE
        module = next(self.handles)
        self.modules[module] = {"ptx": ptx, "context": self.context, "shared": 48 << 10}
        put(out, module)

    @api("p")
    def cuModuleUnload(self, module):
        if self.modules[module]["context"] != self.context:
            return INVALID_HANDLE
        del self.modules[module]
        self.modules.pop(module + 8, None)

    @api("pps")
    def cuModuleGetFunction(self, out, module, name):
        header = re.search(rf"\.entry {re.escape(name.decode())}\s*(\([^)]*\))?", self.modules[module]["ptx"])
        found = PARAMETER.findall(header[1] or "")
        sizes = [(int(bits) // 8 * int(count or 1), int(align or 0) or int(bits) // 8) for align, bits, count in found]
        self.modules[module] |= {"parameters": sizes, "kernel": sim.Kernel(self.modules[module]["ptx"], name.decode())}
        self.modules[module + 8] = self.modules[module]
        put(out, module + 8)

    @api("pip")
    def cuFuncGetAttribute(self, out, attribute, function):
        static = sum(map(int, re.findall(r"\.shared .*\.b8 \S+\[(\d+)\]", self.modules[function]["ptx"])))
        put(out, {0: self.most_threads, 1: static, 3: 8, 4: 37}[attribute], c_int)

    @api("pii")
    def cuFuncSetAttribute(self, function, attribute, value):
        self.modules[function][{8: "shared", 14: "large clusters"}[attribute]] = value

    @api("puuuuuuuppp")
    def cuLaunchKernel(self, function, x, y, z, threads, ty, tz, shared, stream, addresses, extra):
        module = self.modules[function]
        if module["context"] != self.context or self.created_streams.get(stream, self.context) != self.context:
            return INVALID_HANDLE
        if extra or 0 in (x, y, z) or shared > module["shared"]:
            return INVALID_VALUE
        if ".reqnctapercluster 16" in module["ptx"] and not module.get("large clusters"):
            return INVALID_VALUE
        block, sizes = b"", module["parameters"]
        for address, (size, alignment) in zip(array(addresses, len(sizes)), sizes):
            block += bytes(-len(block) % alignment) + ctypes.string_at(address, size)
        self.unfinished_streams.add(stream)
        if self.runs_kernels:
            module["kernel"].launch(self.memory, (x, y, z), (threads, ty, tz), shared, block)

    @api("pppp")
    def cuLaunchKernelEx(self, address, function, addresses, extra):
        config = LaunchConfig.from_address(address)
        # An attribute is 72 bytes: its kind, and at 8 its value.
        self.attributes = [tuple(array(config.attributes + 72 * at, 3, c_int)[::2]) for at in range(config.count)]
        return self.cuLaunchKernel(function, *config.sizes, config.stream, addresses, extra)

    @api("piupppppiiii")
    def cuTensorMapEncodeTiled(self, out, kind, rank, base, shape, strides, box, steps, interleave, swizzle, l2, fill):
        if out % 64 or not strides or array(steps, rank, c_uint) != [1] * rank or (interleave, l2) != (0, 2):
            return INVALID_VALUE
        return self.encode_map(out, kind, rank, base, shape, strides, array(box, rank, c_uint), swizzle, fill)

    @api("piupppppuupiiii")
    def cuTensorMapEncodeIm2col(self, out, kind, rank, base, shape, strides, lower, upper, channels, pixels, *rest):
        steps, interleave, swizzle, l2, fill = rest
        first, *steps, last = array(steps, rank, c_uint)
        if out % 64 or (first, last, interleave, l2) != (1, 1, 0, 2):
            return INVALID_VALUE
        window = tuple(zip(array(lower, rank - 2, c_int), array(upper, rank - 2, c_int), steps, strict=True))
        return self.encode_map(out, kind, rank, base, shape, strides, [channels, pixels], swizzle, fill, window)

    def encode_map(self, out, kind, rank, base, shape, strides, box, swizzle, fill, window=()):
        name = ("u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f64", "bf16", None, "tf32")[kind]
        if fill and "f" not in name:
            return INVALID_VALUE
        element, span = int(name.lstrip("usbft")) // 8, (0, 32, 64, 128)[swizzle]
        axes = array(shape, rank), array(strides, rank - 1), box
        ctypes.memmove(out, sim.encode_tensor_map(base, element, *axes, span, bool(fill), name, window), 128)


def pretend_cupy_is_on(stream, monkeypatch):
    module = SimpleNamespace(get_current_stream=lambda: SimpleNamespace(ptr=stream, device_id=0))
    monkeypatch.setitem(sys.modules, "cupy.cuda", module)


def install(folder):
    """Load the stand-in into this process, under the name that the bindings look for.

    The caller must keep the result for as long as the process runs: C holds pointers into it.
    """
    compiler = shutil.which("cc")
    if compiler is None:
        pytest.skip("the mock driver needs a C compiler")
    library = folder / "libcuda.so.1"
    command = [compiler, "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", library, "-x", "c", "-"]
    subprocess.run(command, input=SHIM.encode(), check=True)
    driver = MockDriver()
    driver.library = ctypes.CDLL(str(library))
    driver.entry = ctypes.CFUNCTYPE(ctypes.c_void_p, c_char_p)(driver.look_up)
    ctypes.c_void_p.in_dll(driver.library, "look_up").value = ctypes.cast(driver.entry, ctypes.c_void_p).value
    backend.why_no_gpu.cache_clear()
    return driver
