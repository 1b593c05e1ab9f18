"""Instruction selection: make the last choices between instructions, so that `ptxgen` has none left.

Most ops have one translation. These have several, and which is best depends on the layouts and on the target:

    a move between registers and a buffer       plain vectors, or ldmatrix and stmatrix: whichever takes fewest cycles
    a dot by multiply-adds                      written out in full, or as a loop along K if the kernel has very many
    a wgmma, or a move to or from tensor memory as many columns at a time as a thread has registers for
    an atomic                                   vectors no wider than the target has for its kind
    a reduction                                 a few independent chains over a thread's own elements
    a `for` loop                                a test of its count of iterations, or of its index
    a 64-bit comparison or division             the low words alone, if the numbers' range allows
    a widening                                  zeros above the low word, if it is not negative
    a division of floats by a count             with no care for divisors whose reciprocal is subnormal or infinite
    2 ** x                                      with no care for subnormal results, if they would be lost in a sum

For example:

    shared_store %s, %x      =>      shared_store %s, %x {transfer=...}
"""

from __future__ import annotations

from minitri.analysis.cache import Analyses
from minitri.analysis.float_ranges import counts_among
from minitri.analysis.resources import FOR_ONE_INSTRUCTION
from minitri.context import Context
from minitri.ir import Buffer, Op, Value, transfers
from minitri.ir.fragments import fragment_bits, operand_layout
from minitri.ir.layout import Layout, log2, replicated
from minitri.ir.ops import COMPARISONS
from minitri.ir.ops.queries import widest_atomic
from minitri.ir.remarks import Reason
from minitri.ir.tensor_layouts import MOST_WORDS
from minitri.ir.types import F32, I32, I64
from minitri.schedule import policy
from minitri.schedule.rolling import plan_rolled_dots
from minitri.target import WGMMA_COLUMNS, Feature

_ABSORBS_SUBNORMALS = 2.0**-100  # half of its last place is more than any of them


def instructions(context: Context) -> None:
    _choose_arithmetic(context.analyses)
    for op in context.analyses.find("tensor_load", "tensor_store"):
        spare = max(context.kernel.registers_at_launch - FOR_ONE_INSTRUCTION, 1)
        op.attrs["words"] = min(1 << log2(spare), MOST_WORDS)
    for op in context.analyses.find("shared_load", "shared_store", "mma", "wgmma", "atomic", "reduce", "for"):
        if op.name == "shared_load":
            op.attrs["transfer"] = _transfer(op.buffer, _layout(context, op.result), may_use_matrices=True)
        elif op.name == "shared_store":
            layout = _layout(context, op.value)
            # stmatrix is for whole warps, and only the first of the threads that hold an element stores it.
            op.attrs["transfer"] = _transfer(
                op.buffer, layout, context.target.has(Feature.STMATRIX) and not layout.copies
            )
        elif op.name == "mma":
            op.attrs["transfers"] = tuple(_operand_transfer(op, side) for side in (0, 1))
        elif op.name == "wgmma":
            op.attrs["columns"] = _widest_wgmma(context, op)
        elif op.name == "atomic":
            _narrow_atomic(context, op)
        elif op.name == "reduce":
            op.attrs["chains"] = policy.REDUCTION_CHAINS
        elif _is_worth_counting(op):
            op.attrs["counted"] = True
    _roll_dots(context)


def _roll_dots(context: Context) -> None:
    for dot in context.analyses.find("mma"):  # IR that was read from text may have made a choice already
        dot.attrs.pop("unrolled", None)
        dot.attrs.pop("apart", None)
    for dot, (steps, apart) in plan_rolled_dots(context).items():
        dot.attrs["unrolled"] = steps
        if apart:
            dot.attrs["apart"] = apart
        loops = 1 << apart.bit_count()
        form = f"{loops} loops along K, each for a part of a thread's sums" if apart else "a loop along K"
        pace = f"an iteration takes {steps} of the {dot.a.type.shape[-1]} steps"
        message = f"to keep the code short, the multiply-adds are {form}, and {pace}"
        context.did(dot, message, "rolled", steps=steps, loops=loops)


def _choose_arithmetic(analyses: Analyses) -> None:
    """Libraries widen every index to be safe, and ptxas cannot tell that most of them are small."""
    counts = counts_among(analyses.def_use, (op.rhs for op in analyses.find("div") if op.rhs.type.element is F32))
    for op in analyses.find("cast", "instruction", "div", "rem", *COMPARISONS):
        if op.name == "instruction":
            if op.attrs["ptx"] == "ex2.approx.f32" and all(map(_absorbs_subnormals, analyses.users[op.result])):
                op.attrs["ptx"] = "ex2.approx.ftz.f32"
        elif op.name == "cast":
            is_widening = op.source.type.element is I32 and op.result.type.element is I64
            if is_widening and _lies_in(analyses, op.source, 0, I32.limits[1]):
                op.attrs["nonnegative"] = True
        elif op.name == "div" and op.rhs in counts:
            op.attrs["count"] = True
        elif _fits_in_low_words(analyses, op):
            op.attrs["narrow"] = True


def _fits_in_low_words(analyses: Analyses, op: Op) -> bool:
    is_wide = op.lhs.type.element is I64 and (op.name in COMPARISONS or "unsigned" in op.attrs)
    return is_wide and all(_lies_in(analyses, side, *I32.limits) for side in op.operands)


def _absorbs_subnormals(user: Op) -> bool:
    return user.name == "add" and any(abs(each.constant or 0) >= _ABSORBS_SUBNORMALS for each in user.operands)


def _lies_in(analyses: Analyses, value: Value, low: int, high: int) -> bool:
    """In every launch."""
    while (op := value.made_by("broadcast", "reshape", "cast")) and op.source.type.element in (I32, value.type.element):
        value = op.source
    known = analyses.ranges[value]
    least, greatest = value.type.dtype.limits if known.assumptions else (known.low, known.high)
    return low <= least and greatest <= high


def _layout(context: Context, value: Value) -> Layout:
    return value.type.layout or replicated(context.warps)


def _transfer(buffer: Value, layout: Layout, may_use_matrices: bool, order: tuple[int, ...] = ()) -> object:
    assert isinstance(buffer.type, Buffer)
    return transfers.plan(layout, buffer.type.shared_layout, buffer.type.element.bytes, may_use_matrices, order).name


def _operand_transfer(dot: Op, side: int) -> object:
    operand = dot.b if side else dot.a
    sums = dot.result.type.layout
    assert sums is not None
    if not isinstance(operand.type, Buffer):
        return None
    return _transfer(operand, operand_layout(dot, side, sums), True, fragment_bits(dot, side, sums))


def _widest_wgmma(context: Context, dot: Op) -> int:
    """ptxas fits each instruction into the registers that a thread starts with, whatever its role gains later."""
    registers = context.kernel.registers_at_launch
    fewest, columns = WGMMA_COLUMNS
    # A warpgroup holds 64 rows, so each thread has half of a column.
    while columns > fewest and columns * dot.result.type.element.bytes // 8 + FOR_ONE_INSTRUCTION > registers:
        columns //= 2
    # An instruction's columns are neighbours, so they end where another warpgroup's begin.
    others = [basis for basis in _layout(context, dot.result).warps if 0 < basis < dot.result.type.shape[1]]
    held = [basis for basis in _layout(context, dot.result).registers if basis < dot.result.type.shape[1]]
    return min([columns, *(basis for basis in others if basis < max(held))])


def _narrow_atomic(context: Context, atomic: Op) -> None:
    widest = widest_atomic(context.target, atomic)
    if atomic.attrs.get("vector", 1) > widest:
        atomic.attrs["vector"] = widest
        why = Reason("no-wider-atomic", "this GPU has no wider atomic of this kind")
        context.declined(atomic, f"the atomic's vectors are narrowed to {widest}", why)


def _is_worth_counting(loop: Op) -> bool:
    """ptxas unrolls a loop, and so overlaps its loads, only if it is counted. A pipelined loop overlaps them anyway."""
    is_pipelined = loop.body.find("cp_async", "mbarrier_wait", "wgmma")
    return abs(loop.step.constant or 0).bit_count() == 1 and not is_pipelined
