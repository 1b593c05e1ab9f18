"""The ops of whole blocks, which is all that a front end writes.

Nothing is implicit: the operands of an elementwise op have one shape, and those of arithmetic one type. The type says
whether arithmetic is signed, unsigned or floating. Integers wrap.
"""

from __future__ import annotations

from typing import Any

from minitri.ir.declarations import BLOCK, VARIABLE, Stage, Trait, define
from minitri.ir.formats import FORMATS
from minitri.ir.kinds import (
    FLAG,
    INTEGER,
    MARK,
    NATURAL,
    NUMBER,
    POWER,
    TEXT,
    integer,
    one_of,
    power_of_two,
    row,
    tuple_of,
)
from minitri.ir.ops import type_rules as rules

NOTHING = BLOCK.repeated(0, 0)
BLOCKS = BLOCK.repeated(1)
AXIS = integer(0, 31)
_BY_AXIS = tuple_of(integer(1, 1 << 64))
SCOPE = one_of("cta", "gpu", "sys")

# Elements whose indices differ only in the bits `same` are equal. Each (bit, step) in `steps` adds a constant.
SHARING = {"same": NATURAL, "steps": tuple_of(row(POWER, INTEGER))}
# With `only` = (bits, patterns), an i1 is false unless those bits of its index are one of the patterns.
SHARING["only"] = row(NATURAL, tuple_of(NATURAL))
# `run` elements are neighbours along `axis`, and `vector` of them go in one instruction. A `ragged` access takes that
# many, unless the mask's edge cuts through them.
VECTORS = {"axis": AXIS, "run": POWER, "vector": power_of_two(1, 16), "ragged": power_of_two(2, 16)}
VECTORS["prefix"] = MARK  # a ragged access's mask can only cut off the end of a vector
VECTORS["unaligned"] = MARK  # a ragged access's vectors may also turn out not to be aligned
# A dot's padding begins past so many (rows, columns, steps along K). Along K it holds zeros, and elsewhere the result
# is not wanted, so an instruction may leave it out.
USED = {"used": row(*[integer(1, 1 << 20)] * 3)}
# A block-scaled dot has the `formats` of A and B. Its `scales` are [M, groups along K] and [N, groups along K].
SCALING = {"formats": row(*[one_of(*FORMATS)] * 2)}
SCALES = BLOCK.repeated(0, 2)
# Until there are layouts, an op may name the (registers, lanes, warps) that its blocks are to have. For a dot they are
# those of the sum, and for a reduction those of its operands.
ANCHOR = {"layout": row(*[tuple_of(NATURAL)] * 3)}
# An op that is `changing` may give each thread another answer, so all of an element's holders take the first's.
_CHANGING = {"changing": MARK}
# A loop or a branch that is `divergent` depends on the thread's number.
_DIVERGENT = {"divergent": MARK}


def _elementwise(names: str, operands: str, summary: str, rule: Any, traits: Trait = Trait.NONE, **more: Any) -> None:
    declared = dict.fromkeys(operands.split(), BLOCK)
    define(names, summary, rule, operands=declared, traits=Trait.ELEMENTWISE | traits, optional=SHARING | more)


# Sources of values

define("constant", "Every element is `value`, rounded to the type.", rules.constant, required={"value": NUMBER})
define("arange", "start, start + 1, ... as i32.", rules.arange, required={"start": integer(-(1 << 31), (1 << 31) - 1)})
define(
    "program_id num_programs",
    "This program's place in the grid; the grid's size. If `physical`, those of a block that runs several programs.",
    rules.gives_i32,
    required={"axis": integer(0, 2)},
    optional={"physical": MARK},
)

# Arithmetic

_elementwise("add mul", "lhs rhs", "The sum; the product. On i1, xor and and.", rules.numbers, Trait.COMMUTATIVE)
_elementwise("sub", "lhs rhs", "The difference.", rules.numbers)
_elementwise("and or xor mulhi", "lhs rhs", "`mulhi` is a product's upper half.", rules.integers, Trait.COMMUTATIVE)
_elementwise("shl shr", "lhs rhs", "`shr` keeps the sign of a signed type.", rules.integers)
_elementwise(
    "min max",
    "lhs rhs",
    "A NaN is dropped, unless `propagate_nan`.",
    rules.numbers,
    Trait.COMMUTATIVE,
    propagate_nan=FLAG,
)
_elementwise(
    "div rem",
    "lhs rhs",
    "Integers truncate, and f32 is approximate. The dividend may be `nonnegative`; `unsigned` says so of both. "
    "A divisor of f32 that is a `count` is a whole number under 2 ** 64.",
    rules.division,
    nonnegative=MARK,
    unsigned=MARK,
    count=MARK,
    narrow=MARK,
)
_elementwise("abs", "source", "The magnitude.", rules.numbers)
_elementwise("fma", "lhs rhs addend", "lhs * rhs + addend, rounded once.", rules.floats)
_NARROW = {"narrow": MARK}  # both sides have 64 bits, and would fit in an i32
_elementwise(
    "eq ne", "lhs rhs", "With a NaN only `ne` is true.", rules.comparison, Trait.COMMUTATIVE | Trait.COMPARES, **_NARROW
)
_elementwise("lt le gt ge", "lhs rhs", "False with a NaN.", rules.comparison, Trait.COMPARES, **_NARROW)
_elementwise(
    "select",
    "condition if_true if_false",
    "Chooses element by element. If `lazy`, it pays to branch round `if_true` where no element wants it.",
    rules.select,
    lazy=MARK,
)
_elementwise(
    "cast",
    "source",
    "The same number in another type. To i1: source != 0. An i32 that becomes an i64 may be known to be `nonnegative`.",
    rules.cast,
    rounding=one_of("rtz"),
    nonnegative=MARK,
)
_elementwise("bitcast", "source", "The same bits as another type, a pointer included.", rules.bitcast)
_elementwise("offset", "pointer distance", "A pointer moved by a number of elements.", rules.offset)
_elementwise(
    "hint",
    "source",
    "The source, with the user's promises for each axis, or in the `layout` that the user asks for.",
    rules.same,
    divisibility=_BY_AXIS,
    contiguity=_BY_AXIS,
    constancy=_BY_AXIS,
    layout=ANCHOR["layout"],
)
define(
    "instruction",
    "One PTX instruction, such as ex2.approx.f32.",
    rules.instruction,
    operands={"arguments": BLOCKS},
    required={"ptx": TEXT},
    optional=SHARING,
    traits=Trait.ELEMENTWISE,
)
define(
    "asm",
    "The user's inline PTX, for `pack` elements at a time. With `apart`, each place in a pack is a block of its own.",
    rules.one_shape,
    operands={"arguments": BLOCK.repeated()},
    results=BLOCK.repeated(),
    required={"text": TEXT, "constraints": TEXT, "pack": integer(1, 1024), "pure": FLAG},
    # Where the text is a call of an external function: its name, and the path and hash of each library that it needs.
    optional=SHARING | ANCHOR | _CHANGING | {"apart": MARK, "calls": TEXT, "libraries": tuple_of(row(TEXT, TEXT))},
    traits=Trait.ELEMENTWISE,
)
define(
    "map",
    "Runs its region of scalars for each element.",
    rules.map_,
    operands={"arguments": BLOCKS},
    results=BLOCKS,
    optional=SHARING,
    traits=Trait.ELEMENTWISE,
    regions=1,
)

# Shapes

_MOVES: dict[str, Any] = {"operands": {"source": BLOCK}, "traits": Trait.REARRANGES}
_SLICED = {"sliced": MARK}  # it comes from a slice, a concatenation or a reshape that `legalize` has taken apart
define("broadcast", "Repeats a scalar, or a block along its axes of extent 1.", rules.broadcast, **_MOVES)
define("reshape", "The same elements in the same order. One element may be a scalar.", rules.reshape, **_MOVES)
define(
    "permute",
    "Axis i of the result is axis order[i] of the source.",
    rules.permute,
    required={"order": tuple_of(AXIS)},
    **_MOVES,
)
define(
    "slice",
    "Along each axis, the elements at start, start + stride, and so on.",
    rules.slice_,
    required={"starts": tuple_of(NATURAL), "strides": tuple_of(INTEGER)},
    until=Stage.SOURCE,
    **_MOVES,
)
define(
    "concat",
    "One block after another, along an axis.",
    rules.concat,
    operands={"parts": BLOCKS},
    required={"axis": AXIS},
    traits=Trait.REARRANGES,
    until=Stage.SOURCE,
)
define(
    "part",
    "The elements whose index bits `bits`, read as a number, equal `index`. With bits=1, the even or the odd ones. "
    "If the user promises that all such parts are `alike`, a thread may take whichever it holds.",
    rules.part,
    required={"bits": NATURAL, "index": NATURAL},
    optional=_SLICED | ANCHOR | {"alike": MARK},
    **_MOVES,
)
define(
    "assemble",
    "The inverse of `part`. A join has bits=1.",
    rules.assemble,
    operands={"parts": BLOCKS},
    required={"bits": NATURAL},
    optional=_SLICED,
    traits=Trait.REARRANGES,
)

# Across elements. A region takes the scalars (*left, *right) and yields their combination.

_COMBINES: dict[str, Any] = {"operands": {"blocks": BLOCKS}, "results": BLOCKS, "traits": Trait.COMBINES, "regions": 1}
define(
    "reduce",
    "Combines along axes, in any order. With `scatter`, the lanes share out the results. "
    "A thread combines its own elements in so many independent `chains`.",
    rules.reduce,
    required={"axes": tuple_of(AXIS)},
    optional=ANCHOR | {"scatter": MARK, "chains": power_of_two(1, 64)},
    **_COMBINES,
)
define(
    "scan",
    "The running combination. If it is `exclusive`, its first element is arbitrary.",
    rules.scan,
    required={"axis": AXIS, "reverse": FLAG},
    optional=ANCHOR | {"exclusive": MARK},
    **_COMBINES,
)
define(
    "gather",
    "As numpy.take_along_axis.",
    rules.gather,
    operands={"source": BLOCK, "indices": BLOCK},
    required={"axis": AXIS},
    until=Stage.TILE,
)
define(
    "histogram",
    "i32 counts of 0, 1, ...; other values are left out.",
    rules.histogram,
    operands={"source": BLOCK, "mask": BLOCK},
    until=Stage.TILE,
)
define(
    "dot",
    "a @ b + accumulator, of rank 2 or 3. Tensor cores may sum up to `imprecise` products of fp8 in reduced precision. "
    "With `formats`, it is a `scaled_dot` that tensor cores can do.",
    rules.dot,
    operands={"a": BLOCK, "b": BLOCK, "accumulator": BLOCK, "scales": SCALES},
    required={"precision": one_of("tf32", "ieee")},
    optional={"imprecise": NATURAL} | USED | SCALING,
    traits=Trait.MULTIPLIES,
    until=Stage.BUFFERED,
)
_SIDES = tuple_of(integer(0, 1))
define(
    "scaled_dot",
    "As `tl.dot_scaled`. `scaled` lists the sides that have a scale: 0 for A, and 1 for B. "
    "Those in `packed_across` have their pairs of e2m1 along M or N.",
    rules.scaled_dot,
    operands={"a": BLOCK, "b": BLOCK, "accumulator": BLOCK, "scales": SCALES},
    required=SCALING | {"scaled": _SIDES},
    optional={"packed_across": _SIDES, "fast_math": MARK},
    traits=Trait.MULTIPLIES,
    until=Stage.SOURCE,
)

# Global memory. `minitri check` gives each access a `site`. An op may have only the tile at `origin` of the user's
# access, and then the ops for its other tiles have the same number `tile_of`.

_ORIGIN = {"origin": tuple_of(integer(0, 1 << 20))}
_ACCESS = VECTORS | ANCHOR | _ORIGIN | {"tile_of": NATURAL, "site": NATURAL}
_LOAD_OR_STORE = _ACCESS | {"evict": one_of("first", "last"), "volatile": FLAG}
_LOAD_OR_STORE["likely_run"] = POWER  # a guess at a longer `run`, which only the choice of layouts uses
define(
    "load",
    "`other` where the mask is false. Never of i1.",
    rules.load,
    operands={"pointer": BLOCK, "mask": BLOCK, "other": BLOCK},
    optional=_LOAD_OR_STORE | _CHANGING | {"cache": one_of("ca", "cg", "cs", "cv"), "same": NATURAL},
    traits=Trait.ACCESSES | Trait.READS,
)
define(
    "store",
    "Stores where the mask is true.",
    rules.store,
    operands={"pointer": BLOCK, "mask": BLOCK, "value": BLOCK},
    results=NOTHING,
    optional=_LOAD_OR_STORE | {"cache": one_of("wb", "cg", "cs", "wt")},
    traits=Trait.ACCESSES | Trait.WRITES,
)
define(
    "atomic",
    "Gives the old value. `cas` stores its replacement where it finds `value`. "
    "A `load` ignores `value`, and the result of a `store` is arbitrary. "
    "One that is `awaited` fetches the old value even if it is unused, so that a later fence can acquire.",
    rules.atomic,
    operands={"pointer": BLOCK, "mask": BLOCK, "value": BLOCK, "replacement": BLOCK.repeated(0, 1)},
    required={
        "kind": one_of("add", "min", "max", "and", "or", "xor", "exch", "cas", "load", "store"),
        "sem": one_of("relaxed", "acquire", "release", "acq_rel"),
        "scope": SCOPE,
    },
    optional=_ACCESS | {"awaited": MARK},
    traits=Trait.ACCESSES | Trait.READS | Trait.WRITES | Trait.ORDERS,
)

# Control. Every region ends in `yield`.

_VARIABLES = VARIABLE.repeated()
# What `tl.range` was told.
_LOOP_HINTS = {"num_stages": INTEGER, "unroll": INTEGER} | dict.fromkeys(
    ("disallow_acc_multi_buffer", "flatten", "warp_specialize", "disable_licm"), FLAG
)
define(
    "for",
    "The region takes (index, iterations done, *variables). The schedule knows the loop by its `number`. "
    "One that is `counted` tests its count of iterations, and not its index.",
    rules.for_,
    operands={"start": BLOCK, "stop": BLOCK, "step": BLOCK, "initial": _VARIABLES},
    results=_VARIABLES,
    optional=_LOOP_HINTS | _DIVERGENT | {"number": integer(0, 1 << 16), "counted": MARK},
    traits=Trait.LOOPS,
    regions=1,
)
define(
    "while",
    "Both regions take the variables. The first yields whether to go on, and the second their next values.",
    rules.while_,
    operands={"initial": _VARIABLES},
    results=_VARIABLES,
    optional=_LOOP_HINTS | _DIVERGENT,
    traits=Trait.LOOPS,
    regions=2,
)
define(
    "if",
    "Gives what the region that is taken yields.",
    rules.if_,
    operands={"condition": BLOCK},
    results=_VARIABLES,
    optional=_DIVERGENT,
    traits=Trait.BRANCHES,
    regions=2,
)
define("yield", "Ends a region.", rules.anything, operands={"values": _VARIABLES}, results=NOTHING, traits=Trait.PINNED)

# Promises, debugging and barriers

_STATEMENT: dict[str, Any] = {"results": NOTHING, "traits": Trait.PINNED}
define(
    "assume", "The user's promise that a condition holds.", rules.condition, operands={"condition": BLOCK}, **_STATEMENT
)
define(
    "assert",
    "Stops the kernel where an element is false.",
    rules.condition,
    operands={"condition": BLOCK},
    required={"message": TEXT},
    **_STATEMENT,
)
define(
    "print",
    "Prints each element, with its index. The values may be the tile at `origin` of a block of the shape `whole`. "
    "With `formats` the values share a line, and each has printf's format, or none, and the text that follows it.",
    rules.print_,
    operands={"values": BLOCK.repeated()},
    required={"prefix": TEXT, "hex": FLAG},
    optional=_ORIGIN | {"whole": tuple_of(integer(1, 1 << 20)), "formats": tuple_of(row(TEXT, TEXT))},
    **_STATEMENT,
)
define(
    "mark",
    "A place in the source, with the values that the debugger shows there. No kernel that is compiled has one.",
    rules.mark,
    operands={"values": BLOCK.repeated()},
    required={"number": NATURAL},
    until=Stage.SOURCE,
    **_STATEMENT,
)
define(
    "barrier",
    "The role's threads wait for each other. With a `number`, so many `threads` do, at that named barrier.",
    rules.barrier,
    results=NOTHING,
    optional={"number": integer(0, 15), "threads": integer(32, 1024)},
    traits=Trait.PINNED | Trait.ORDERS | Trait.CONVERGES,
)
