"""Every op, declared once: its operands, attributes, type rule and effects.

The printer, the parser, the verifier and the clean-up passes work from this table and name no ops themselves.
Nothing is implicit: the operands of an elementwise op have the same shape, and of arithmetic the same type.
"""

from __future__ import annotations

import enum
from collections.abc import Callable

import attrs

from minitri.ir import rules
from minitri.ir.core import Op


class Trait(enum.Flag):
    NONE = 0
    ELEMENTWISE = enum.auto()  # element i of each result depends only on element i of each operand
    COMMUTATIVE = enum.auto()
    REARRANGES = enum.auto()  # each element of the result is an element of an operand
    READS = enum.auto()  # global memory
    WRITES = enum.auto()  # global memory
    ORDERS = enum.auto()  # no memory access may move across it
    SHARED = enum.auto()  # reads shared memory, so its result depends on when it runs
    PINNED = enum.auto()  # has some other effect: it is never removed, merged or moved


@attrs.frozen
class Definition:
    name: str
    operands: tuple[str, ...]  # a last name that starts with * stands for any number
    required: tuple[str, ...]  # attributes; an op may carry more
    traits: Trait
    rule: Callable[[Op], bool]  # whether the types agree
    summary: str
    regions: int


DEFINITIONS: dict[str, Definition] = {}


def _define(
    names: str, signature: str, traits: Trait, rule: Callable[[Op], bool], summary: str, regions: int = 0
) -> None:
    operands, _, required = signature.partition("|")
    for name in names.split():
        DEFINITIONS[name] = Definition(
            name, tuple(operands.split()), tuple(required.split()), traits, rule, summary, regions
        )


_PURE, _EACH, _MOVES, _PINNED = Trait.NONE, Trait.ELEMENTWISE, Trait.REARRANGES, Trait.PINNED
_ATOMIC = Trait.READS | Trait.WRITES | Trait.ORDERS

# Sources of values
_define("constant", "| value", _PURE, rules.constant, "Every element is `value`, rounded to the type.")
_define("arange", "| start", _PURE, rules.arange, "start, start + 1, ... as i32.")
_define("program_id num_programs", "| axis", _PURE, rules.scalar_i32, "This program's place in the grid; its size.")

# Arithmetic. The type says whether it is signed, unsigned or floating. Integers wrap.
_define("add mul", "a b", _EACH | Trait.COMMUTATIVE, rules.same, "On i1 these are xor and and.")
_define("and or xor mulhi", "a b", _EACH | Trait.COMMUTATIVE, rules.same, "`mulhi` is a product's upper half.")
_define("min max", "a b", _EACH | Trait.COMMUTATIVE, rules.same, "A NaN is dropped, unless `propagate_nan`.")
_define("sub shl shr", "a b", _EACH, rules.same, "`shr` keeps the sign of a signed type.")
# With `unsigned`, no operand of a division is negative or has wrapped.
_define("div rem", "a b", _EACH, rules.same, "Integers truncate. Floats are f32 (approximate) or f64.")
_define("abs", "a", _EACH, rules.same, "Magnitude.")
_define("fma", "a b c", _EACH, rules.same, "a * b + c on floats, rounded once.")
_define("eq ne", "a b", _EACH | Trait.COMMUTATIVE, rules.comparison, "With a NaN only `ne` is true.")
_define("lt le gt ge", "a b", _EACH, rules.comparison, "False with a NaN.")
_define("select", "condition a b", _EACH, rules.select, "`a` where the condition holds, else `b`.")
_define("cast", "a", _EACH, rules.cast, "The same number in another type; `rounding` may be 'rtz'. To i1: a != 0.")
_define("bitcast", "a", _EACH, rules.bitcast, "The same bits as another type, a pointer included.")
_define("offset", "pointer elements", _EACH, rules.offset, "A pointer moved by an integer number of elements.")
_define("instruction", "*operands | ptx", _EACH, rules.one_shape, "One PTX instruction, such as ex2.approx.f32.")
_define("asm", "*operands | text constraints pack pure", _EACH, rules.one_shape, "The user's inline PTX.")
_define("map", "*operands", _EACH, rules.map_, "Runs its region of scalars for each element.", regions=1)
_define("hint", "a", _EACH, rules.same, "`a`, with a promised `divisibility`, `contiguity` or `constancy` by axis.")

# Shapes
_define("broadcast", "a", _MOVES, rules.broadcast, "Repeats a scalar, or a block along its axes of extent 1.")
_define("reshape", "a", _MOVES, rules.reshape, "The same elements in the same order; one element may be a scalar.")
_define("permute", "a | order", _MOVES, rules.permute, "Axis i of the result is axis order[i] of `a`.")
_define("part", "a | bits index", _MOVES, rules.part, "The elements whose index, at the mask `bits`, spells `index`.")
_define("assemble", "*parts | bits", _MOVES, rules.assemble, "The inverse of `part`: join has bits=1.")

# Across elements. A region takes the scalars (*left, *right) and yields their combination.
_define("reduce", "*blocks | axes", _PURE, rules.reduce, "Combines along axes, in any order.", regions=1)
_define("scan", "*blocks | axis reverse", _PURE, rules.scan, "Running combination, inclusive.", regions=1)
_define("gather", "source indices | axis", _PURE, rules.gather, "As numpy.take_along_axis.")
_define("histogram", "values mask", _PURE, rules.histogram, "i32 counts of 0, 1, ...; other values are left out.")
_define("dot", "a b c | precision", _PURE, rules.dot, "a @ b + c, of rank 2 or 3; precision is 'tf32' or 'ieee'.")

# Global memory. Optional attributes: cache ('ca', 'cg', 'cs', 'cv', 'wb', 'wt'), evict ('first', 'last'), volatile.
# A load that is `changing` may race with other programs, so only the first of an element's holders makes it.
_define("load", "pointer mask other", Trait.READS, rules.load, "`other` where the mask is false. Never of i1.")
_define("store", "pointer mask value", Trait.WRITES, rules.store, "Stores where the mask is true.")
_define(
    "atomic", "pointer mask *values | kind sem scope", _ATOMIC, rules.atomic,
    "kind is add, min, max, and, or, xor, exch, or cas with (expected, new). Gives the old value.",
)  # fmt: skip

# Control. Every region ends in `yield`.
_define(
    "for", "start stop step *initial", _PURE, rules.for_,
    "The region takes (index, trips done, *carried). A step counts down only if it is a negative constant.", regions=1,
)  # fmt: skip
_define(
    "while", "*initial", _PURE, rules.while_,
    "Both regions take the carried values. The first yields whether to go on, the second their next values.", regions=2,
)  # fmt: skip
_define("if", "condition", _PURE, rules.if_, "Gives what the region taken yields.", regions=2)
_define("yield", "*values", _PINNED, rules.no_results, "Ends a region.")

# Promises and debugging
_define("assume", "condition", _PINNED, rules.no_results, "The user's promise that a condition holds.")
_define("assert", "condition | message", _PINNED, rules.no_results, "Stops the kernel where an element is false.")
_define("print", "*values | prefix hex", _PINNED, rules.no_results, "Prints each element, with its index.")
_define(
    "barrier", "*ring", _PINNED | Trait.ORDERS, rules.no_results,
    "The role's threads meet. With `roles` both roles' do, at the mbarrier of a ring if one is given.",
)  # fmt: skip

# GPU IR: layouts and shared memory
_define("convert", "a", _MOVES, rules.reshape, "The same block in another layout.")
_define("allocate", "", _PINNED, rules.gives_buffer, "`slots` buffers of this type, from the byte `offset` on.")
_define("slot", "buffer number", _PURE, rules.view, "One of an allocation's buffers.")
_define("view", "buffer", _PURE, rules.view, "The same memory with another type.")
_define("shared_store", "buffer value", _PINNED, rules.shared_store, "Registers to shared memory.")
_define("shared_load", "buffer", Trait.SHARED, rules.shared_load, "Shared memory to registers, in any layout.")
_define("shared_gather", "buffer indices", Trait.SHARED, rules.takes_buffer, "The elements with these flat indices.")
_define("shared_count", "buffer indices mask", _PINNED, rules.takes_buffer, "Atomically adds one at each index.")
_define("proxy_fence", "", _PINNED, rules.no_results, "Shows shared memory, or `space`, to wgmma and the copy engine.")
_define("fence", "| scope", _PINNED | Trait.ORDERS, rules.no_results, "Orders this thread's global accesses.")
_define("schedule_fence", "", _PINNED, rules.no_results, "ptxas may move no instruction across it.")

# GPU IR: tensor cores. An operand may be a block or a buffer.
_define("mma", "a b c | unit", Trait.SHARED, rules.dot, "A dot by each warp ('mma') or by each thread ('fma').")
_define("wgmma", "a b c", _PINNED | Trait.SHARED, rules.dot, "Starts a dot by each warpgroup.")
_define("wgmma_wait", "*started | pending", _PINNED, rules.passes_on, "Awaits all but the last `pending` wgmmas.")

# GPU IR: asynchronous copies
_COPY = _PINNED | Trait.READS
_define("copy", "pointer mask buffer", _COPY, rules.no_results, "Starts a cp.async; masked elements become zero.")
_define("copy_commit", "", _PINNED, rules.no_results, "Closes a group of copies.")
_define("copy_wait", "*buffers | pending", _PINNED, rules.no_results, "Awaits all but the last `pending` groups.")
_define("box_load", "buffer ring slot *coordinates | map", _COPY, rules.takes_buffer, "Starts a TMA load.")
_define("box_store", "buffer *coordinates | map", _PINNED | Trait.WRITES, rules.takes_buffer, "Starts a TMA store.")
_define("box_wait", "*buffers | pending", _PINNED, rules.no_results, "Awaits the reads of earlier TMA stores.")

# GPU IR: warp specialisation. A ring is a queue of slots, each with a 'full' and an 'empty' mbarrier.
_define("specialize", "| registers", _PINNED, rules.no_results, "Runs (producer, consumers) side by side.", regions=2)
_define("ring", "| slots writers", _PINNED, rules.gives_buffer, "The barriers of a ring.")
_define("ring_reserve", "ring", _PINNED, rules.scalar_i32, "The producer awaits the next empty slot, for `bytes`.")
_define("ring_publish", "ring slot", _PINNED, rules.takes_buffer, "The slot is full once this thread's copies land.")
_define("ring_take", "ring", _PINNED, rules.scalar_i32, "The consumers await the next full slot.")
_define("ring_release", "ring slot", _PINNED, rules.takes_buffer, "Hands a slot back, unless it is negative.")
_define("turn", "| action", _PINNED, rules.no_results, "Two warpgroups 'take' and 'give' a token, after a 'start'.")


def is_volatile(op: Op) -> bool:
    """Whether an access must be made each time, where it stands. The modifier `.cv` asks for that too."""
    return bool(op.attrs.get("volatile")) or op.attrs.get("cache") == "cv"


def traits(op: Op) -> Trait:
    """What the op itself does, apart from the ops in its regions."""
    found = DEFINITIONS[op.name].traits
    if op.attrs and (is_volatile(op) or op.attrs.get("pure") is False):
        return found | Trait.ORDERS | Trait.PINNED
    return found


def names_with(wanted: Trait) -> frozenset[str]:
    return frozenset(name for name, definition in DEFINITIONS.items() if definition.traits & wanted)


ELEMENTWISE = names_with(Trait.ELEMENTWISE)
COMMUTATIVE = names_with(Trait.COMMUTATIVE)
REARRANGING = names_with(Trait.REARRANGES)
COMPARISONS = frozenset(("eq", "ne", "lt", "le", "gt", "ge"))
CONTROL = frozenset(("for", "while", "if"))
_KEPT = names_with(Trait.WRITES | Trait.ORDERS | Trait.PINNED)
_TIMELESS = frozenset(DEFINITIONS) - _KEPT - names_with(Trait.READS | Trait.SHARED) - {"while"}


def has_effect(op: Op) -> bool:
    """Whether the op itself must run even if nothing uses its results."""
    return op.name in _KEPT or (op.name in ("load", "asm") and Trait.PINNED in traits(op))


def is_pure(op: Op) -> bool:
    """Whether the results depend on the inputs alone, so that the op may be merged, moved or repeated."""
    if op.name not in _TIMELESS or op.attrs.get("pure") is False:
        return False
    return all(is_pure(inner) for region in op.regions for inner in region.ops[:-1])


def is_formula(op: Op) -> bool:
    """Whether each element of the result can be worked out by itself, as those of addresses and masks can."""
    return (op.name in ELEMENTWISE or op.name in REARRANGING or not op.operands) and is_pure(op)
