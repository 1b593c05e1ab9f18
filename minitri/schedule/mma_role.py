"""Whether the dots of a specialised kernel get a role of their own, and how many tiles' sums are kept at once."""

from __future__ import annotations

import attrs

from minitri.analysis.def_use import DefUse
from minitri.analysis.resources import FOR_ADDRESSES, registers_needed
from minitri.context import Context
from minitri.ir import Op, Value
from minitri.ir.core import carried
from minitri.ir.formats import standard_of
from minitri.ir.layout import round_up
from minitri.ir.ops import COLLECTIVES, VIEWS, Trait, traits
from minitri.ir.remarks import Reason
from minitri.ir.storage import ring_of
from minitri.ir.tensor_layouts import columns_for_dot, for_scales
from minitri.schedule.choices import decide
from minitri.schedule.scale_copies import ScaleCopy, scale_copy
from minitri.target import COLUMN_BYTES, MOST_THREADS, TENSOR_COLUMNS, WARPGROUP, Feature, registers_at_launch

_OF_ONE_THREAD = 32  # the registers of a role that only starts dots
_MORE_THAN_SUMS = Reason("sum-needed", "a loop does more with a sum than add to it, or does not start it at zero")
_NOT_FROM_RINGS = Reason("operand-elsewhere", "an operand is not a tile that the producer loads for this dot alone")
_SCALES_BY_THREADS = Reason(
    "scaled",
    "it takes four warps to put scales that lie like these in tensor memory",
    "tiles of 128 rows and columns or more, and scales that are stored in packed tiles of 128 rows by 4.",
)


@attrs.frozen
class Accumulation:
    """A loop that only adds products of the producer's tiles to sums."""

    loop: Op
    ops: list[Op]  # those of its body that get the tiles, multiply them and release them
    sums: dict[Op, Value]  # for each dot, the loop's result that it adds to
    scales: dict[Value, ScaleCopy]  # for each of the dots' scales


@attrs.frozen
class MmaRole:
    accumulations: list[Accumulation]
    slots: int  # of each ring of sums
    depths: dict[Op, int]  # the most slots that each ring of scales may come to have
    registers: tuple[int, ...]  # for a thread of each of the three roles, or () if none are traded


def plan_mma_role(context: Context) -> MmaRole | None:
    analyses = context.analyses
    arises = context.target.has(Feature.TCGEN05) and {"roles", "wgmma"} <= analyses.names
    is_wanted = arises and context.enabled("mma-role") and context.kernel.schedule.mma_role is not False
    plan = _plan(context, *analyses.find("roles")) if is_wanted else None
    if isinstance(plan, Reason):
        context.declined(analyses.find("wgmma")[0], "the dots get no role of their own", plan)
    decide(context, mma_role=isinstance(plan, MmaRole) if arises else None)
    if not isinstance(plan, MmaRole):
        return None
    # The consumers may have given up some registers, and the schedule is to say what they have.
    context.kernel.schedule = attrs.evolve(context.kernel.schedule, registers=plan.registers[::2])
    return plan


def _plan(context: Context, roles: Op) -> MmaRole | Reason:
    def_use = context.analyses.def_use
    if not all(scale_copy(def_use, each) for dot in context.analyses.find("wgmma") for each in dot.scales):
        return _SCALES_BY_THREADS
    if not roles.attrs["elected"][0] and (why := _obstacle_to_more_warps(context, roles)):
        return why
    accumulations = []
    for loop in dict.fromkeys(def_use.parent[dot] for dot in context.analyses.find("wgmma")):
        found = _accumulation(def_use, loop) if loop and twin_of(loop, roles) else _MORE_THAN_SUMS
        if isinstance(found, Reason):
            return found
        accumulations.append(found)
    moving = {op for each in accumulations for op in each.ops}
    rings = {op.ring for op in moving if op.name == "consumer_wait"}
    if any(op.ring in rings and op not in moving for op in roles.body.find("consumer_wait", "consumer_release")):
        return _NOT_FROM_RINGS
    columns = sum(columns_for_dot(total.type) for each in accumulations for total in set(each.sums.values()))
    copies = [copy for each in accumulations for copy in each.scales.values()]
    forced = context.kernel.schedule.ring_depths or ()
    depths = {copy.ring: max((copy.ring.attrs["slots"], *forced)) for copy in copies}
    of_scales = sum(depths[copy.ring] * for_scales(copy.source).slot_bytes for copy in copies) // COLUMN_BYTES
    if columns + of_scales > TENSOR_COLUMNS:
        return Reason("tensor-memory", "tensor memory has no room for all the sums at once", "smaller tiles.")
    # A second slot lets the next tile's dots run beside this one's epilogue. A second block would do as much.
    repeats = any(def_use.loops(each.loop) for each in accumulations)
    has_room = round_up(2 * columns + of_scales) * (context.kernel.launch.blocks or 1) <= TENSOR_COLUMNS
    return MmaRole(accumulations, 2 if repeats and has_room else 1, depths, _registers(context, roles))


def _obstacle_to_more_warps(context: Context, roles: Op) -> Reason | None:
    """Where the producer has no warp to spare, the role takes a warpgroup of its own.

    That is worth its registers only to scaled dots, whose scales would otherwise pass through the consumers.
    """
    dots = context.analyses.find("wgmma")
    needs_its_warps = roles.regions[0].find("role_sync", "shared_load", "part", *COLLECTIVES)
    if needs_its_warps or not any(dot.scales for dot in dots):
        return Reason("producer-of-warps", "the producer needs all its warps, since not every load goes by TMA")
    kernel = context.kernel
    threads = kernel.threads + WARPGROUP
    if threads <= MOST_THREADS and not kernel.options.maxnreg:
        own = _registers(context, roles)[-1:] or (registers_at_launch(threads, kernel.launch.blocks or 1),)
        if own[0] >= registers_needed([dot.result for dot in dots], context.warps, FOR_ADDRESSES):
            return None
    return Reason("many-warps", "the consumers have no registers to spare for four more warps", "smaller tiles.")


def _registers(context: Context, roles: Op) -> tuple[int, ...]:
    """For a thread of each of the three roles, if they trade any."""
    kernel = context.kernel
    if not roles.attrs["registers"]:
        return ()
    loading, consuming = roles.attrs["registers"]
    if not roles.attrs["elected"][0]:
        threads = kernel.threads + WARPGROUP
        left = (
            registers_at_launch(threads, kernel.launch.blocks or 1) * threads - (loading + _OF_ONE_THREAD) * WARPGROUP
        )
        return loading, _OF_ONE_THREAD, min(consuming, left // (32 * context.warps) // 8 * 8)
    return loading, loading, consuming


def twin_of(loop: Op, roles: Op) -> Op | None:
    """The producer's copy of one of the consumers' loops."""
    twins = [op for op in roles.regions[0].find("for") if op.attrs.get("number", -1) == loop.attrs.get("number")]
    return twins[0] if len(twins) == 1 else None


def _accumulation(def_use: DefUse, loop: Op) -> Accumulation | Reason:
    users = def_use.users
    sums: dict[Op, Value] = {}
    for initial, total, following, result in carried(loop):
        chain = []
        while [user.name for user in users[total]] == ["wgmma"] and users[total][0].accumulator is total:
            chain += users[total]
            total = users[chain[-1].result][0].result
        if initial.constant == 0 and total is following and users[total] == [loop.body.ops[-1]]:
            sums.update(dict.fromkeys(chain, result))
    dots = [op for op in loop.body.ops if op.name == "wgmma"]
    if set(dots) != set(sums):
        return _MORE_THAN_SUMS
    kinds = {(sums[dot], dot.a.type.element.bits, standard_of(dot) if dot.scales else None) for dot in dots}
    if len(kinds) > len(set(sums.values())):
        return Reason("mixed-dots", "dots of different kinds add to one sum, and only a wait keeps those in order")
    # The consumers will no longer wait for each tile, so they could not tell anyone that it has been read.
    if signals := [op for op in loop.body.walk() if Trait.ORDERS in traits(op)]:
        return Reason("ordered", f"the loop's `{signals[0].name}` must come after its loads")
    operands = [operand for dot in dots for operand in dot.operands if operand is not dot.accumulator]
    sources = def_use.slice(operands, until=lambda value: not def_use.is_inside(value, loop))
    makers = {value.op for value in sources if not value.made_by("ring", "constant") and not _is_a_rings(value)}
    scales = {each: copy for dot in dots for each in dot.scales if (copy := scale_copy(def_use, each))}
    copying = {op for copy in scales.values() for op in copy.ops}
    if not all(op in loop.body.ops and (op.name in (*VIEWS, "consumer_wait") or op in copying) for op in makers if op):
        return _NOT_FROM_RINGS
    takers = {user for op in makers if op for user in users[op.result]} - makers
    if None in makers or not all(op.name in ("wgmma", "wgmma_wait", "consumer_release") for op in takers):
        return _NOT_FROM_RINGS
    if not all(_is_held_past(def_use, dot, each, scales[each]) for dot in dots for each in dot.scales):
        return Reason("scales-apart", "a dot's scales are released before it, or serve another dot too")
    if any(operand.op in copying for dot in dots for operand in (dot.a, dot.b)):
        return _NOT_FROM_RINGS
    return Accumulation(loop, [op for op in loop.body.ops if op in makers or op in takers], sums, scales)


def _is_held_past(def_use: DefUse, dot: Op, scales: Value, copy: ScaleCopy) -> bool:
    """A slot's columns of tensor memory are filled again once it has been released, so the dot must come first."""
    releases = (op for op in def_use.users[copy.slot] if op.name == "consumer_release")
    return def_use.users[scales] == [dot] and all(def_use.position[op] > def_use.position[dot] for op in releases)


def _is_a_rings(value: Value) -> bool:
    allocation = value.made_by("allocate")
    return allocation is not None and ring_of(allocation) is not None
