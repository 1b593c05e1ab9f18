"""How many programs a block runs side by side, and which are neighbours.

There are two reasons for more than one. Programs that each move very little are started more slowly than memory could
serve them. And programs that each take one element from many sectors leave the rest of those sectors to each other.
"""

from __future__ import annotations

import math

import attrs

from minitri.analysis.access_cost import SECTOR, element_bytes
from minitri.analysis.affine import constant_iterations
from minitri.analysis.batches import may_be_a_batch_of_one, order_matters
from minitri.analysis.def_use import controls
from minitri.analysis.flat_grids import FlatGrid, flat_grid
from minitri.analysis.inline import accesses_memory, minds_made_up_elements, sees_the_launch
from minitri.analysis.strides import StrideAnalysis
from minitri.analysis.waiting import may_wait
from minitri.context import Context
from minitri.ir import Op, Value
from minitri.ir.expressions import PROGRAMS
from minitri.ir.launch import FEW_PROGRAMS
from minitri.ir.ops import ACCESSES, COLLECTIVES, ELEMENTWISE, REARRANGING, is_pure, is_volatile
from minitri.ir.remarks import Reason, switched_off
from minitri.schedule import policy
from minitri.schedule.choices import HINTS, decide

_SOURCES = {"constant", "arange", "program_id", "num_programs"}
_CAN_TAKE_AN_AXIS = ELEMENTWISE | REARRANGING | COLLECTIVES | ACCESSES | _SOURCES
_CAN_TAKE_AN_AXIS |= {"gather", "for", "if", "yield", "assume", "barrier"}


@attrs.frozen
class Coarsening:
    programs: int
    axes: tuple[int, ...]  # those of the grid that the kernel reads, beginning with the one that is to vary fastest
    varying: frozenset[Value]  # the values that differ between programs
    why: str
    flat: FlatGrid | None = None  # a grid of one axis, whose programs are neighbours down its columns


def plan_coarsening(context: Context) -> Coarsening | None:
    forced = context.kernel.schedule.programs
    plan = None if forced == 1 else _plan(context, forced)
    decide(context, programs=plan.programs if plan else forced and 1)
    return plan


def _plan(context: Context, forced: int | None) -> Coarsening | None:
    analyses = context.analyses
    ids = analyses.find("program_id")
    obstacle = _obstacle_in_ops(context) if context.enabled("coarsen") else switched_off("coarsen")
    asks_for_a_cluster = (context.kernel.schedule.spread or 1) > 1 or (context.kernel.schedule.split or 1) > 1
    if not ids or (not forced and (obstacle or asks_for_a_cluster)):
        return None
    accesses = analyses.find(*ACCESSES)
    if not accesses or (not forced and _largest_block(context) > policy.COARSENED_ELEMENTS * 16 * _most_warps(context)):
        return None  # not even two would fit, and most kernels are spared the analyses
    sharing = _axis_that_shares_sectors(analyses.strides, accesses)
    flat = None if sharing is not None else _flat_grid_that_shares_sectors(context, accesses)
    if forced:
        programs = forced
        why = "the schedule says so"
    elif flat:
        programs = _enough_to_fill_sectors(context, accesses)
        why = "those with neighbouring quotients share sectors"
    elif sharing is not None:
        programs = _enough_to_fill_sectors(context, accesses)
        why = f"those along axis {sharing} share sectors"
    else:
        programs = _enough_to_keep_up(context, accesses)
        why = "each moves too little to repay the start of a block"
    if programs < 2:
        return None
    varying = _varying(context)
    if obstacle := obstacle or _obstacle_in_values(context, varying, programs):
        context.declined(None, "each block runs one program", obstacle)
        return None
    if not forced and not _may_depend_on_the_grid(context, varying):
        # Along axis 0 the gain is too small to risk on a grid that may have few programs, unless they are tiny.
        if not sharing and _moved(context, accesses) > policy.TINY_PROGRAM:
            return None
    elif not forced and context.enabled(FEW_PROGRAMS):
        context.require(FEW_PROGRAMS, PROGRAMS, 0, policy.FEW_PROGRAMS)
        return None

    def distance(axis: int) -> tuple[bool, float]:
        strides = [(analyses.strides[op.pointer].of_programs[axis], _bytes(op)) for op in accesses]
        return axis != sharing, sum(weight * math.log2(1 + stride) for stride, weight in strides)

    warps = min(programs * _largest_block(context) // (32 * policy.COARSENED_ELEMENTS), _most_warps(context))
    if warps > context.warps:
        decide(context, warps=warps)
    axes = sorted({op.attrs["axis"] for op in ids})
    return Coarsening(programs, tuple(sorted(axes, key=distance)), varying, why, flat)


# What is legal


def _obstacle_in_ops(context: Context) -> Reason | None:
    """Programs run in step, so none may wait for another, or show which block and threads it has."""
    kernel = context.kernel
    analyses = context.analyses
    if others := analyses.names - _CAN_TAKE_AN_AXIS:
        return Reason("unsuited-op", f"it has a `{min(others)}`")
    if kernel.options.pdl or sees_the_launch(kernel) or any("site" in op.attrs for op in analyses.find(*ACCESSES)):
        return Reason("shows-block", "it could tell which block runs it")
    for op in analyses.find("asm", *ACCESSES):
        is_heeded = op.name == "atomic" and analyses.users[op.result]
        if is_heeded or is_volatile(op) or (op.name == "asm" and (accesses_memory(op) or not is_pure(op))):
            return Reason("listens", f"its `{op.name}` may depend on what other programs are doing")
    if strict := next(filter(minds_made_up_elements, analyses.ops), None):
        return Reason("runs-unmasked", f"its `{strict.name}` would also run for programs that do not reach it")
    return Reason("programs-wait", "its programs may wait for each other") if may_wait(analyses.aliasing) else None


def _varying(context: Context) -> frozenset[Value]:
    def_use = context.analyses.def_use
    dependents: dict[Value, list[Value]] = {}
    for value in def_use.region:
        if isinstance(value, Value) and not _is_in_a_function(context, value.op or def_use.owner.get(value), value):
            for source in def_use.inputs(value):
                dependents.setdefault(source, []).append(value)
    # A load under a branch is made only by the programs that take it, and an atomic by each program for itself.
    found = [op.result for op in context.analyses.find("program_id", "atomic")]
    found += [load.result for branch in context.analyses.find("if") for load in branch.walk() if load.name == "load"]
    varying = set(found)
    for value in found:
        fresh = set(dependents.get(value, ())) - varying
        varying |= fresh
        found += fresh
    return frozenset(varying)


def _is_in_a_function(context: Context, op: Op | None, value: Value) -> bool:
    """Whether a value belongs to the function of a reduction, a scan or a map, which takes single elements."""
    around = [*context.analyses.def_use.ancestors(op), *([] if value.op else [op])] if op else []
    return any(each.name not in ("for", "if") for each in around)


def _obstacle_in_values(context: Context, varying: frozenset[Value], programs: int) -> Reason | None:
    analyses = context.analyses
    for op in analyses.find("for"):
        is_under_a_test = any(not varying.isdisjoint(controls(outer)) for outer in analyses.def_use.ancestors(op))
        if is_under_a_test or not varying.isdisjoint(op.bounds):
            return Reason("uneven-work", "its programs may go round a loop different numbers of times")
    for op in analyses.find("map", *COLLECTIVES):
        captured = (x for inner in op.body.walk() for x in inner.operands if not analyses.def_use.is_inside(x, op))
        if op.body.find("program_id", *ACCESSES) or not varying.isdisjoint(captured):
            return Reason("function-varies", f"the function of its `{op.name}` differs from one program to the next")
    if programs * _largest_block(context) > policy.LARGEST_COARSENED:
        return Reason("too-large", "its blocks are too large to put side by side")
    return None


def _may_depend_on_the_grid(context: Context, varying: frozenset[Value]) -> bool:
    """Whether a program's bits are the same alone as beside others. If not, the choice must suit every grid."""
    analyses = context.analyses
    if order_matters(context.kernel):
        return False
    # Whether a lazy choice becomes a branch depends on a thread's elements, and ptxas fuses nothing across one.
    if any("lazy" in op.attrs for op in analyses.find("select")):
        return False
    # Whether ptxas fuses a product with a sum depends on how many sums a thread has for it.
    # An approximate division ends in a product, and so may a special function, which scales its result.
    for product in (op.result for op in analyses.find("mul", "div", "instruction") if op.result.type.element.is_float):
        copies = [product]
        for value in copies:
            for user in analyses.users[value]:
                is_shared = value is not product or product not in varying
                if user.name in ("add", "sub") and is_shared and user.result in varying:
                    return False
                copies += user.results if user.name in REARRANGING else []
    return True


# What is worth doing


def _bytes(access: Op) -> int:
    return access.pointer.type.size * element_bytes(access)


def _largest_block(context: Context) -> int:
    return max(result.type.size for op in context.analyses.ops for result in op.results)


def _room(context: Context, warps: int) -> int:
    """The most programs for which a thread's share is still small. A loop of unknown length is no small work."""
    loops = context.analyses.find("for")
    if any(constant_iterations(context.analyses.affine, x) is None or may_be_a_batch_of_one(x) for x in loops):
        return 1
    return policy.COARSENED_ELEMENTS * 32 * warps // _largest_block(context)


def _flat_grid_that_shares_sectors(context: Context, accesses: list[Op]) -> FlatGrid | None:
    """Its last row may turn out to be short, and the kernel then runs as written. So that must give the same bits."""
    grid = flat_grid(context.analyses)
    if grid is None:
        return None
    strides = StrideAnalysis(context.analyses.def_use, [grid.column.result, grid.row.result])
    shares = _axis_that_shares_sectors(strides, accesses) == 1 and _enough_to_fill_sectors(context, accesses) > 1
    return grid if shares and _may_depend_on_the_grid(context, _varying(context)) else None


def _axis_that_shares_sectors(strides: StrideAnalysis, accesses: list[Op]) -> int | None:
    """Where most bytes go an element to a sector: the axis of the grid along which programs may use the rest."""
    weights = [0, 0, 0]
    for op in accesses:
        sector = SECTOR // element_bytes(op)
        nearest = min(filter(None, strides[op.pointer].of_bits), default=0)
        if nearest >= sector and op.pointer.type.size >= 32:
            for axis, stride in enumerate(strides[op.pointer].of_programs):
                # Programs along axis 0 start together as it is, and so already meet in the L2 cache.
                if 0 < stride < sector or (axis and 0 < stride <= nearest):
                    weights[axis] += op.pointer.type.size * SECTOR
    most = max(weights)
    return weights.index(most) if most > sum(map(_bytes, accesses)) else None


def _enough_to_fill_sectors(context: Context, accesses: list[Op]) -> int:
    # Arithmetic that takes longer than the moves would only be crowded into fewer threads.
    if _computed(context) * policy.LIGHT_PROGRAM > _moved(context, accesses) * policy.LIGHT_WORK:
        return 1
    wanted = SECTOR // min(element_bytes(op) for op in accesses if op.pointer.type.size >= 32)
    return min(wanted, _room(context, _most_warps(context)))


def _most_warps(context: Context) -> int:
    kernel = context.kernel
    is_open = kernel.schedule.warps is None and context.enabled("warps") and context.enabled(HINTS)
    return max(context.warps, policy.COARSENED_WARPS) if is_open and not kernel.options.maxnreg else context.warps


def _times(context: Context, op: Op) -> int:
    loops = context.analyses.def_use.loops(op)
    return math.prod(constant_iterations(context.analyses.affine, loop) or 1 for loop in loops)


def _moved(context: Context, accesses: list[Op]) -> int:
    return sum(_bytes(op) * _times(context, op) for op in accesses)


def _computed(context: Context) -> int:
    """Where sums have an order, only floats count: a batch of one has fewer integer ops, which could tip the choice."""
    only_floats = order_matters(context.kernel)
    results = ((op, result.type) for op in context.analyses.find(*ELEMENTWISE) for result in op.results)
    return sum(block.size * _times(context, op) for op, block in results if block.element.is_float or not only_floats)


def _enough_to_keep_up(context: Context, accesses: list[Op]) -> int:
    moved = _moved(context, accesses)
    if not 0 < moved <= policy.LIGHT_PROGRAM or _computed(context) > policy.LIGHT_WORK:
        return 1
    wanted = 1 << (policy.COARSENED_BYTES // moved).bit_length() - 1
    return min(wanted, _room(context, context.warps), policy.MOST_COARSENED)
