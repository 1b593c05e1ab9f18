"""The language in NumPy, one program after another. It shares no code with the compiler.

It also decides what is well defined. A kernel whose answer could depend on the order of programs, of a sum's terms or
on fusing a multiply with an add raises `Undefined`, so generators may be careless and results compare exactly. The
exception is contended memory, for which the generator's own locks and flags must make the order of programs immaterial.

Integers wrap, in offsets too: no array here has the 2^31 elements from which offsets are exact.
"""

import builtins
import collections
import operator

import ml_dtypes
import numpy as np

from . import assembly
from .turns import Turns

DTYPES = {
    name: np.dtype(kind)
    for name, kind in {
        **{f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
        **{f"float{bits}": f"float{bits}" for bits in (16, 32, 64)},
        "int1": bool,
        "bfloat16": ml_dtypes.bfloat16,
        "float8e4nv": ml_dtypes.float8_e4m3fn,
        "float8e5": ml_dtypes.float8_e5m2,
    }.items()
}
NOBODY, SEVERAL = -1, -2
_LONGEST = 1 << 21
_MOST_TRIPS = 4000  # of one program's `while` loops


class Undefined(Exception):
    """The kernel has more than one right answer, or none."""


def require(condition, why):
    if not np.all(condition):
        raise Undefined(why)


def is_float(dtype):
    return dtype.kind not in "iub"


def require_exact_sums(magnitude, dtype):
    """Whole numbers add up to the same in any order while their magnitudes' sum is exact."""
    require(not is_float(dtype) or magnitude <= 2.0 ** (ml_dtypes.finfo(dtype).nmant + 1), "a sum may be rounded")


def convert(values, dtype):
    values = np.asarray(values)
    if is_float(dtype) or is_float(values.dtype):
        values = values.astype(np.float64)
        limits = ml_dtypes.finfo(dtype) if is_float(dtype) else np.iinfo(dtype) if dtype.kind != "b" else None
        require(limits is None or (values >= float(limits.min)) & (values <= float(limits.max)), "a cast overflows")
    return values.astype(dtype)


def plain(value, like=None):
    """The NumPy array of a block or a Python number, which takes the type of the block beside it."""
    if isinstance(value, Block):
        return value.values
    default = bool if isinstance(value, bool) else np.int32 if isinstance(value, int) else np.float32
    return convert(value, like.dtype if isinstance(like, Block) else np.dtype(default))


def _remainder(a, b):
    require((b != 0) & (b != -1), "a quotient may not exist")
    return np.fmod(a, b)


def _arithmetic(function, reflected=False):
    def method(self, other):
        if isinstance(other, Pointer):
            return NotImplemented
        a, b = (self.values, plain(other, self))[:: -1 if reflected else 1]
        dtype = np.result_type(a, b)
        if not is_float(dtype):
            return Block(function(a, b))
        exact = function(a.astype(np.float64), b.astype(np.float64))
        if exact.dtype == bool:
            return Block(exact)
        require(convert(exact, dtype).astype(np.float64) == exact, "arithmetic is rounded")
        return Block(exact.astype(dtype))

    return method


def _known(index):
    """NumPy would take a run-time scalar for an array of indices, whose axis may move to the front."""
    return tuple(int(x) if isinstance(x, Block) else x for x in (index if isinstance(index, tuple) else (index,)))


class Block:
    def __init__(self, values):
        self.values = np.asarray(values)
        self.dtype, self.shape = self.values.dtype, self.values.shape

    def to(self, dtype):
        return Block(convert(self.values, dtype))

    @property
    def T(self):
        return Block(self.values.T)

    def __getitem__(self, index):
        return Block(self.values[_known(index)])

    def __setitem__(self, index, value):
        self.values = self.values.copy()
        self.values[_known(index)] = plain(value, self)

    def __neg__(self):
        return 0 - self

    def __invert__(self):
        return Block(~self.values)

    def __bool__(self):
        return bool(self.values)

    def __index__(self):
        return int(self.values)


_OPERATORS = {name: getattr(operator, f"__{name}__") for name in "add sub mul and or xor lshift rshift".split()}
_OPERATORS |= {"mod": _remainder, "floordiv": lambda a, b: (a - _remainder(a, b)) // b}
for _name, _function in _OPERATORS.items():
    setattr(Block, f"__{_name}__", _arithmetic(_function))
    setattr(Block, f"__r{_name}__", _arithmetic(_function, reflected=True))
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    setattr(Block, f"__{_name}__", _arithmetic(getattr(operator, _name)))


class OldValues(Block):
    """What an atomic gives. Once it is looked at, the order of the updates matters."""

    def __init__(self, values, on_use):
        self._values, self._on_use, self.dtype, self.shape = values, on_use, values.dtype, values.shape

    @property
    def values(self):
        self._on_use()
        return self._values


class Memory:
    """An array of random whole numbers, as long as the kernel needs, that knows which programs touch each element."""

    def __init__(self, dtype, low, high, seed, is_contended=False):
        self.is_contended = is_contended
        self.dtype, self.limits, self.random = dtype, (low, high + 1), np.random.default_rng(seed)
        self.before = self.values = np.empty(0, dtype)
        self.users, self.ways, self.written, self.used = (
            np.empty(0, np.int32),
            np.empty(0, np.int8),
            np.empty(0, bool),
            1,
        )
        self._grow()

    def _grow(self):
        fresh = self.random.integers(*self.limits, max(len(self.values), 1024)).astype(np.float64).astype(self.dtype)
        self.before, self.values = np.concatenate([self.before, fresh]), np.concatenate([self.values, fresh])
        self.users = np.concatenate([self.users, np.full(len(fresh), NOBODY, np.int32)])
        self.ways = np.concatenate([self.ways, np.full(len(fresh), NOBODY, np.int8)])
        self.written = np.concatenate([self.written, np.zeros(len(fresh), bool)])

    def reserve(self, length):
        self.used = max(self.used, length)
        while self.used > len(self.values):
            self._grow()

    def touch(self, at, user, writes, way=SEVERAL):
        """`user` is a program's number. `way` numbers a kind of atomic that commutes, which programs may share."""
        require((at >= 0) & (at < _LONGEST), "an address is outside its array")
        self.reserve(int(at.max(initial=0)) + 1)
        for known, new in (self.users, user), (self.ways, way):
            known[at] = np.where((known[at] == NOBODY) | (known[at] == new), new, SEVERAL)
        self.written[at] |= writes
        if not self.is_contended:
            require(~self.written[at] | (self.users[at] != SEVERAL) | (self.ways[at] != SEVERAL), "two programs race")


class Pointer:
    def __init__(self, memory, offsets=0):
        self.memory, self.offsets = memory, np.asarray(offsets, np.int64)

    def __add__(self, elements):
        return Pointer(self.memory, self.offsets + plain(elements).astype(np.int64))

    def __sub__(self, elements):
        return Pointer(self.memory, self.offsets - plain(elements).astype(np.int64))

    def __getitem__(self, index):
        return Pointer(self.memory, self.offsets[_known(index)])

    def to(self, dtype):
        return Address(self)


class Address:
    """A pointer as an integer, which counts bytes."""

    def __init__(self, pointer):
        self.pointer = pointer

    def __add__(self, distance):
        require(plain(distance) % self.pointer.memory.dtype.itemsize == 0, "an address is not aligned")
        return Address(self.pointer + distance // self.pointer.memory.dtype.itemsize)

    def to(self, pointer_type):
        return self.pointer


class Window:
    """A block pointer or a tensor descriptor."""

    def __init__(self, language, base, shape, strides, box, corner=None):
        self.language, self.base, self.shape, self.strides = language, base, shape, strides
        self.box, self.corner = box, corner

    def locate(self, corner, checked):
        pointer, mask = self.base, np.ones(self.box, bool)
        for axis, index in enumerate(np.indices(self.box, sparse=True)):
            index = index + int(corner[axis])
            pointer += Block(index * int(self.strides[axis]))
            mask &= (index >= 0) & (index < int(self.shape[axis])) if axis in checked else True
        return pointer, Block(mask)

    def load(self, corner):
        return self.language.load(*self.locate(corner, builtins.range(len(corner))))

    def store(self, corner, value):
        pointer, mask = self.locate(corner, builtins.range(len(corner)))
        self.language.store(pointer, value, mask)

    def atomic_add(self, corner, value):
        pointer, mask = self.locate(corner, builtins.range(len(corner)))
        self.language.atomic_add(pointer, value, mask)

    def gather(self, rows, column):
        return Block(np.concatenate([self.load([row, column]).values for row in rows.values]))


def _moving(function):
    def move(x, *others):
        if isinstance(x, Pointer):
            return Pointer(x.memory, function(x.offsets, *others))
        return Block(function(x.values, *others))

    return staticmethod(move)


def _summing(function):
    def add_up(x, axis=None, **options):
        wide = x.values.astype(np.float64 if is_float(x.dtype) else np.int64)
        require_exact_sums(np.abs(wide).sum(axis), x.dtype)
        is_narrow = not is_float(x.dtype) and x.dtype.itemsize < 4
        dtype = (np.int32 if x.dtype.kind == "i" else np.uint32) if is_narrow else x.dtype
        return Block(function(wide, axis, **options).astype(dtype))

    return staticmethod(add_up)


def _choosing(function, dtype=None):
    def choose(x, axis=None, keep_dims=False):
        wide = x.values.astype(np.float64) if is_float(x.dtype) else x.values
        return Block(function(wide, axis, keepdims=keep_dims).astype(dtype or x.dtype))

    return staticmethod(choose)


def _running_sum(values, axis, reverse=False):
    return np.flip(np.flip(values, axis).cumsum(axis), axis) if reverse else values.cumsum(axis)


def _scaled(rows, scales, form):
    """The numbers that an operand of `dot_scaled` stands for, which must be multiples of a quarter."""
    if form == "e2m1":
        codes = np.stack([rows & 15, rows >> 4], -1).reshape(len(rows), -1)
        rows = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])[codes & 7] * np.where(codes & 8, -1, 1)
    numbers = rows.astype(np.float64)
    if scales is not None:
        factors = scales.values.astype(np.float64)
        require(factors >= 0, "a scale has a sign")
        factors = factors if is_float(scales.dtype) else np.exp2(factors - 127)
        numbers *= np.repeat(factors, numbers.shape[1] // factors.shape[1], 1)
    require(4 * numbers % 1 == 0, "a sum may be rounded")
    return numbers


def _atomic(number, function):
    def update(self, pointer, value, mask=True, sem=None, scope=None):
        memory = pointer.memory
        at, value, mask = np.broadcast_arrays(pointer.offsets, convert(plain(value), memory.dtype), plain(mask))
        memory.touch(at[mask], self.number, True, number)
        old = np.zeros(at.shape, memory.dtype)
        old[mask] = memory.values[at[mask]]

        def require_one_order():
            require(len(np.unique(at[mask])) == mask.sum(), "two elements go to one address")
            memory.touch(at[mask], self.number, True)

        if function is None:
            require_one_order()
            memory.values[at[mask]] = value[mask]
        else:
            function.at(memory.values, at[mask], value[mask])
        if function is np.add:  # with room for the terms to come in another order
            require_exact_sums(4 * np.abs(memory.values[at[mask]].astype(np.float64)), memory.dtype)
        return OldValues(old, require_one_order)

    return update


class Language:
    """What a kernel sees as `tl`. Programs may share only atomics of one kind, whose results go unused."""

    constexpr = None

    def __init__(self, grid, warps=4):
        self.grid = (*grid, 1, 1)[:3]
        self.threads = 32 * warps
        self.turns = Turns()
        self.trips = collections.Counter()
        vars(self).update(DTYPES)

    @property
    def number(self):
        """Of the program that is running."""
        return self.turns.current

    def run(self, kernel, arguments, may_wait=False):
        """Programs that may wait for each other take turns, and change at each trip of a loop."""

        def program():
            with np.errstate(all="ignore"):
                kernel(*(Block(np.int32(x)) if isinstance(x, int) else x for x in arguments))

        run = self.turns.interleave if may_wait else self.turns.run_in_order
        run(program, int(np.prod(self.grid)))

    def goes_on(self, condition):
        """Stands round the condition of every `while`."""
        self.trips[self.number] += 1
        require(self.trips[self.number] < _MOST_TRIPS, "a loop does not end")
        self.turns.pause()
        return bool(condition)

    def program_id(self, axis):
        return Block(np.int32(np.unravel_index(self.number, self.grid, order="F")[axis]))

    def num_programs(self, axis):
        return Block(np.int32(self.grid[axis]))

    def range(self, *bounds, **hints):
        dtype = np.result_type(*map(plain, bounds))
        require(len(bounds) < 3 or int(bounds[2]), "a loop does not end")
        for index in builtins.range(*bounds):
            self.turns.pause()
            yield Block(dtype.type(index))

    def inline_asm_elementwise(self, text, constraints, arguments, dtype, is_pure, pack):
        return assembly.evaluate(self, text, arguments)

    def umulhi(self, a, b):
        wide = [plain(x, a).astype(np.uint32).astype(np.uint64) for x in (a, b)]
        return Block((wide[0] * wide[1] >> np.uint64(32)).astype(a.dtype))

    def load(self, pointer, mask=True, other=0, boundary_check=(), **hints):
        if isinstance(pointer, Window):
            pointer, mask = pointer.locate(pointer.corner, boundary_check)
        memory = pointer.memory
        at, mask, other = np.broadcast_arrays(pointer.offsets, plain(mask), convert(plain(other), memory.dtype))
        memory.touch(at[mask], self.number, False)
        found = other.copy()
        found[mask] = memory.values[at[mask]]
        return Block(found)

    def store(self, pointer, value, mask=True, boundary_check=(), **hints):
        if isinstance(pointer, Window):
            pointer, mask = pointer.locate(pointer.corner, boundary_check)
        self.atomic_xchg(pointer, value, mask)

    atomic_xchg, atomic_add, atomic_min, atomic_max = map(_atomic, (1, 2, 3, 4), (None, np.add, np.minimum, np.maximum))
    atomic_and, atomic_or, atomic_xor = map(_atomic, (5, 6, 7), (np.bitwise_and, np.bitwise_or, np.bitwise_xor))

    def atomic_cas(self, pointer, expected, value, sem=None, scope=None):
        old = self.load(pointer)
        self.store(pointer, self.where(old == expected, value, old))
        return old

    def make_block_ptr(self, base, shape, strides, offsets, block_shape, order):
        return Window(self, base, shape, strides, block_shape, offsets)

    def make_tensor_descriptor(self, base, shape, strides, block_shape):
        return Window(self, base, shape, strides, tuple(block_shape))

    def advance(self, window, steps):
        corner = [int(at) + int(step) for at, step in zip(window.corner, steps)]
        return Window(self, window.base, window.shape, window.strides, window.box, corner)

    def dot(self, a, b, acc=None, input_precision=None, out_dtype=DTYPES["float32"], max_num_imprecise_acc=None):
        dtype = {"int8": DTYPES["int32"], "float64": a.dtype}.get(a.dtype.name, out_dtype)
        left, right, start = (np.asarray(0 if x is None else x.values, np.float64) for x in (a, b, acc))
        require_exact_sums(builtins.max(np.abs(left).max(), np.abs(right).max()), DTYPES["float16"])  # tf32's digits
        # Tensor cores keep fewer digits in a sum of fp8 products, though no fewer than fp16 has.
        is_fp8 = is_float(a.dtype) and a.dtype.itemsize == 1
        require_exact_sums(np.abs(left) @ np.abs(right) + np.abs(start), DTYPES["float16"] if is_fp8 else dtype)
        return Block(convert(left @ right + start, dtype))

    def dot_scaled(self, a, a_scales, a_format, b, b_scales, b_format, acc=None):
        left = _scaled(a.values, a_scales, a_format)
        right = _scaled(b.values.T, b_scales, b_format).T
        start = 0 if acc is None else acc.values
        require_exact_sums(16 * (np.abs(left) @ np.abs(right) + np.abs(start)), DTYPES["float32"])
        return Block(convert(left @ right + start, DTYPES["float32"]))

    def associative_scan(self, blocks, axis, combine, reverse=False):
        step = -1 if reverse else 1
        columns = zip(*(map(Block, np.moveaxis(x.values, axis, 0)[::step]) for x in blocks))
        running = [next(columns)]
        running += (combine(*running[-1], *column) for column in columns)
        return tuple(Block(np.stack([x.values for x in each[::step]], axis)) for each in zip(*running))

    def reduce(self, blocks, axis, combine):
        return tuple(Block(np.take(x.values, -1, axis)) for x in self.associative_scan(blocks, axis, combine))

    def where(self, condition, a, b):
        if isinstance(a, Pointer):
            return Pointer(a.memory, np.where(condition.values, a.offsets, b.offsets))
        return Block(np.where(condition.values, plain(a, b), plain(b, a)))

    def minimum(self, a, b):
        return self.where(Block(plain(a, b)) < b, a, b)

    def maximum(self, a, b):
        return self.where(Block(plain(a, b)) > b, a, b)

    def histogram(self, x, bins, mask=True):
        counted = (x.values >= 0) & (x.values < bins) & plain(mask)
        return Block(np.bincount(x.values[counted], minlength=bins).astype(np.int32))

    def sort(self, x, descending=False):
        return Block(np.sort(x.values)[..., :: -1 if descending else 1])

    def shift(self, x, amount, axis, fill):
        sources = np.indices(x.shape)[axis] - int(amount)
        inside = (sources >= 0) & (sources < x.shape[axis])
        return self.where(Block(inside), self.roll(x, amount, axis), fill)

    def exp2(self, x):
        require(np.abs(x.values) <= 2, "sums of very different powers are rounded")
        return Block(np.exp2(x.values))

    def max_contiguous(self, x, length):
        require(np.diff(x.values.reshape(-1, length)) == 1, "a hint is false")
        return x

    def multiple_of(self, x, divisor):
        first = x.offsets * x.memory.dtype.itemsize if isinstance(x, Pointer) else x.values
        require(first.flat[0] % divisor == 0, "a hint is false")
        return x

    def assume(self, condition):
        require(condition.values, "a hint is false")

    def static_range(self, *bounds):
        return builtins.range(*bounds)

    def debug_barrier(self):
        """A program is one thread here."""

    arange = staticmethod(lambda start, stop: Block(np.arange(start, stop, dtype=np.int32)))
    full = staticmethod(lambda shape, value, dtype: Block(np.full(shape, value).astype(dtype)))
    zeros = staticmethod(lambda shape, dtype: Block(np.zeros(shape, dtype)))
    interleave = staticmethod(lambda a, b: Block(np.stack([a.values, b.values], -1).reshape(*a.shape[:-1], -1)))
    pointer_type = staticmethod(lambda dtype: dtype)
    cdiv = staticmethod(lambda a, b: (a + b - 1) // b)
    gather = staticmethod(lambda x, index, axis: Block(np.take_along_axis(x.values, index.values, axis)))
    join = staticmethod(lambda a, b: Block(np.stack([a.values, b.values], -1)))
    cat = staticmethod(lambda a, b, dim: Block(np.concatenate([a.values, b.values], dim)))
    roll = staticmethod(lambda x, amount, axis: Block(np.roll(x.values, int(amount), axis)))
    split = staticmethod(lambda x: (x[..., 0], x[..., 1]))
    abs, reshape, permute, flip = map(_moving, (np.abs, np.reshape, np.transpose, np.flip))
    broadcast_to, expand_dims = map(_moving, (np.broadcast_to, np.expand_dims))
    sum = _summing(lambda values, axis, keep_dims=False: values.sum(axis, keepdims=keep_dims))
    cumsum = _summing(_running_sum)
    max, min, xor_sum = map(_choosing, (np.max, np.min, np.bitwise_xor.reduce))
    argmax, argmin = _choosing(np.argmax, np.int32), _choosing(np.argmin, np.int32)
