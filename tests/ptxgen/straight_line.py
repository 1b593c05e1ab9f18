"""Drives the instruction selection directly, with no front end or passes, and runs what it writes on the simulator."""

import struct
from typing import NamedTuple

import ml_dtypes
import numpy as np

from minitri import sim
from minitri.driver import ptxas
from minitri.ir import Builder, Type, Value
from minitri.ir import types as ir
from minitri.ir.ops import COMPARISONS
from minitri.ptxgen.arithmetic import constant, elementwise
from minitri.ptxgen.packing import pack, unpack
from minitri.ptxgen.writer import Writer
from minitri.target import TARGETS

NUMPY = {
    ir.BOOL: np.bool_, ir.I8: np.int8, ir.I16: np.int16, ir.I32: np.int32, ir.I64: np.int64,
    ir.U8: np.uint8, ir.U16: np.uint16, ir.U32: np.uint32, ir.U64: np.uint64,
    ir.E4M3: ml_dtypes.float8_e4m3fn, ir.E5M2: ml_dtypes.float8_e5m2, ir.F16: np.float16, ir.BF16: ml_dtypes.bfloat16,
    ir.F32: np.float32, ir.F64: np.float64,
}  # fmt: skip
OF_NUMPY = {np.dtype(numpy): dtype for dtype, numpy in NUMPY.items()}
FLOATS = [dtype for dtype in NUMPY if dtype.is_float]
INTEGERS = [dtype for dtype in NUMPY if dtype.is_integer and dtype is not ir.BOOL]


class Elements(NamedTuple):
    dtype: ir.DType
    registers: list


class Program:
    """A kernel in which each thread loads `width` neighbouring elements of each array, computes and stores."""

    def __init__(self, size, arch="sm_90a", width=4, fp_fusion=True):
        self.size, self.width, self.arrays = size, width, []
        self.writer = writer = Writer(TARGETS[arch], fp_fusion)
        self.threads = min(size // width, 256)
        block, thread = (writer.compute("r", "mov.u32", name) for name in ("%ctaid.x", "%tid.x"))
        self.thread = writer.compute("r", "mad.lo.u32", block, self.threads, thread)

    def address(self, array, step):
        """The thread's place in an array, `step` bytes after its neighbour's."""
        base = self.writer.compute("d", "ld.param.u64", f"[array{len(self.arrays)}]")
        self.arrays.append(array)
        return self.writer.compute("d", "mad.wide.u32", self.thread, step, base)

    def load(self, array):
        step, dtype = self.width * array.itemsize, OF_NUMPY[array.dtype]
        address = self.address(np.ascontiguousarray(array), step)
        words = [self.writer.fresh("r") for _ in range(0, step, 4)]
        for index, word in enumerate(words):
            # Loads of under four bytes extend the sign, which unpacking must not mind.
            self.writer.do(f"ld.global.s{8 * min(step, 4)} {word}, [{address}+{4 * index}]")
        return Elements(dtype, unpack(self.writer, dtype, words, self.width))

    def store(self, elements):
        """The array that `run` will fill."""
        array = np.zeros(self.size, NUMPY[elements.dtype])
        step = self.width * array.itemsize
        address = self.address(array, step)
        for index, word in enumerate(pack(self.writer, *elements)):
            self.writer.do(f"st.global.b{8 * min(step, 4)} [{address}+{4 * index}], {word}")
        return array

    def constant(self, dtype, value):
        return Elements(dtype, [constant(self.writer, dtype, value)] * self.width)

    def op(self, name, operands, results, **attrs):
        return Builder().op(name, [Value(Type(dtype)) for dtype in operands], [Type(each) for each in results], **attrs)

    def apply(self, name, *operands, to=None, **attrs):
        dtype = to or (ir.BOOL if name in COMPARISONS else operands[-1].dtype)
        op = self.op(name, [operand.dtype for operand in operands], [dtype], **attrs)
        return Elements(dtype, elementwise(self.writer, op, [operand.registers for operand in operands]))

    def text(self):
        target = self.writer.target
        parameters = ", ".join(f".param .u64 array{index}" for index in range(len(self.arrays)))
        return "\n".join([
            f".version {target.ptx_version}", f".target {target.name}", ".address_size 64",
            *self.writer.declarations.values(), f".visible .entry test({parameters})",
            "{", self.writer.text(), "ret;", "}",
        ])  # fmt: skip

    def opcodes(self):
        """The instructions that do the work, as against moving data and finding addresses."""
        found = (line.split()[0] for line in self.writer.text().splitlines())
        return [opcode for opcode in found if not opcode.startswith((".", "ld.", "st.", "mov.", "mad."))]

    def assemble(self):
        """Has ptxas, if there is one, check what the simulator might let pass."""
        if assembler := ptxas.find():
            assembler.assemble(self.text(), self.writer.target.name, ["-O0"])

    def run(self):
        self.assemble()
        memory = sim.Memory()
        addresses = [memory.map(array.view(np.uint8)) for array in self.arrays]
        grid = (self.size // self.width // self.threads,)
        sim.Kernel(self.text()).launch(memory, grid, self.threads, 0, struct.pack(f"{len(addresses)}Q", *addresses))


def samples(dtype, size, seed=0):
    """Every value of a narrow type that `size` has room for; else the edge cases, and random numbers of all sizes."""
    random, numpy = np.random.default_rng(seed), NUMPY[dtype]
    unsigned = np.dtype(f"u{dtype.bytes}")
    if 2**dtype.bits <= size:
        return random.permutation(np.arange(size) % 2**dtype.bits).astype(unsigned).view(numpy)
    values = random.integers(0, 2**dtype.bits, size, dtype=unsigned).view(numpy)
    if dtype.is_integer:
        values[::2] >>= random.integers(0, dtype.bits, size // 2).astype(numpy)
        edges = [0, 1, 2, *dtype.limits, dtype.wrap(-1), dtype.wrap(2**24 + 2**16 + 1), dtype.wrap(2**62 + 2**54 + 1)]
    else:
        values[::2] = random.normal(size=size // 2) * 2.0 ** random.integers(-20, 20, size // 2)
        # The last ones are just past a tie in a narrower type, where rounding twice goes wrong.
        edges = [0, -0.0, 1, -1, 0.5, np.inf, -np.inf, np.nan, 448, 464, 57344, 61440, 65504, 65520]
        edges += [1 + 2.0**-bits + tiny for bits in (3, 4, 8, 11, 24) for tiny in (0, 2.0**-23, 2.0**-40)]
    values[: size // 8] = random.choice(np.array(edges, dtype=numpy), size // 8)
    return values


def assert_same(actual, expected, context=""):
    """The same bits, except that any NaN is as good as another."""
    assert actual.dtype == expected.dtype, context
    unsigned = f"u{actual.itemsize}"
    wrong = (actual.view(unsigned) != expected.view(unsigned)) & ~((actual != actual) & (expected != expected))
    assert not wrong.any(), f"{context}: at {np.flatnonzero(wrong)[:4]}, {actual[wrong][:4]} != {expected[wrong][:4]}"


def nearest(values, dtype, toward_zero=False):
    """Rounds float64s, or integers of any size, once. (ml_dtypes would round through float32.)"""
    numpy = NUMPY[dtype]
    if values.dtype.kind in "iu":
        if dtype is ir.F64:
            return values.astype(numpy)
        size = np.where(values < 0, -values, values).astype(np.uint64) if values.itemsize == 8 else None
        if size is not None:  # what float64 has no room for is kept as a sticky bit
            size = np.where(size >> 53, size >> 11 << 11 | (size & 2047 != 0).astype(np.uint64) << 11, size)
            values = np.where(values < 0, -1.0, 1.0) * size
    values = values.astype(np.float64)
    info = ml_dtypes.finfo(numpy)
    exponent = np.maximum(np.frexp(values)[1] - 1, info.minexp) - info.nmant
    rounded = np.ldexp((np.trunc if toward_zero else np.rint)(np.ldexp(values, -exponent)), exponent)
    if toward_zero or dtype.bits == 8:
        keeps_infinity = toward_zero and dtype is not ir.E4M3
        rounded = np.where(
            np.isinf(values) & keeps_infinity, values, np.clip(rounded, -float(info.max), float(info.max))
        )
    return rounded.astype(numpy)
