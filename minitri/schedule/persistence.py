"""Whether a specialised kernel's blocks stay resident and loop over the programs, and whether they do so in pairs."""

from __future__ import annotations

from minitri.analysis.cache import Analyses
from minitri.analysis.def_use import controls
from minitri.context import Context
from minitri.ir import Op, Region
from minitri.ir.expressions import evaluate
from minitri.ir.ops import ALLOCATIONS, CONTROL, LOOPS, is_formula, is_volatile
from minitri.ir.remarks import Reason
from minitri.schedule import policy
from minitri.schedule.choices import decide
from minitri.target import Feature

_UNEVEN = Reason("uneven-work", "the amount of work depends on the program")


def plan_persistence(context: Context) -> Op | None:
    """Gives the roles, if they are to loop over the programs."""
    roles = next(iter(context.analyses.find("roles")), None)
    forced = context.kernel.schedule.persistent
    if roles is None or forced is False or not context.enabled("persist"):
        decide(context, persistent=roles and False)
        return None
    why = _obstacle(context, roles)
    # The hardware's scheduler shares out uneven work better than a fixed stride does.
    if not why and not forced and work_varies(context.analyses, roles.body):
        why = _UNEVEN
    if why:
        context.declined(roles, "the kernel is not made persistent", why)
    decide(context, persistent=not why)
    return None if why else roles


def _obstacle(context: Context, roles: Op) -> Reason | None:
    """Programs would be neither all running nor started as others finish. This says how that could show."""
    if context.kernel.options.pdl:
        return Reason("pdl", "it is launched with PDL")
    if context.kernel.launch.waits:
        return Reason("programs-wait", "its programs may wait for each other")
    if any(_is_for_one_program(op) for op in context.kernel.body.ops[:-2]):
        return Reason("work-outside-roles", "some of a program's work is done before its roles begin")
    for op in roles.body.walk():
        if op.name == "while" or is_volatile(op) or op.attrs.get("pure") is False:
            return Reason("programs-wait", f"its programs may wait for each other in a `{op.name}`")
        if op.name in ("print", "assert"):
            return Reason("shows-block", f"a `{op.name}` shows the number of its block")
        if op.name == "atomic" and context.analyses.users[op.result]:
            return Reason("heeds-atomic", "it uses the result of an atomic")
    return None


def _is_for_one_program(op: Op) -> bool:
    return op.name == "program_id" or not (is_formula(op) or op.name in ALLOCATIONS)


def work_varies(analyses: Analyses, region: Region, program: Op | None = None) -> bool:
    """Whether programs differ in their number of dots or tiles. `program` is the loop over them, if there is one."""
    return _varies(analyses, region.find(*CONTROL), program)


def lengths_vary(analyses: Analyses) -> bool:
    """Whether they differ in more than the branches that they take."""
    return _varies(analyses, analyses.find(*LOOPS), None)


def _varies(analyses: Analyses, ops: list[Op], program: Op | None) -> bool:
    for op in ops:
        if not any(inner.name in ("wgmma", "consumer_wait") for inner in op.walk()):
            continue
        tested = controls(op)
        start, stop = (analyses.affine(op.start), analyses.affine(op.stop)) if op.name == "for" else (None, None)
        if start and stop:
            tested = [*(stop - start).base.atoms, op.step]
        sources = analyses.def_use.slice(tested)
        if any(value.made_by("program_id", "load") or (program and value is program.index) for value in sources):
            return True
    return False


def plan_multicast(context: Context) -> list[Op]:
    """Gives the loads that the two blocks of a cluster may share. With none, there is no cluster."""
    kernel = context.kernel
    forced = kernel.schedule.cluster
    is_possible = kernel.launch.resident and "roles" in context.analyses.names and context.target.has(Feature.MULTICAST)
    if not is_possible or is_to_be_paired(context) or forced == 1 or not context.enabled("multicast"):
        decide(context, cluster=1 if is_possible else None)
        return []
    (roles,) = context.analyses.find("roles")
    loads = [load for load in roles.regions[0].find("tma_load") if len(context.analyses.def_use.loops(load)) > 1]
    if not forced and not any(_has_misaligned_rows(context, load) for load in loads):
        loads = []
    if loads and (why := _obstacle_to_pairs(context, roles, loads)):
        context.declined(roles, "tiles are not multicast", why)
        loads = []
    decide(context, cluster=2 if loads else 1)
    return loads


def is_to_be_paired(context: Context) -> bool:
    """Whether the schedule asks that two blocks multiply as one, which takes the place of multicast."""
    return bool(context.kernel.schedule.paired) and context.target.has(Feature.TCGEN05)


def loop_over_programs(role: Region) -> Op:
    (loop,) = (op for op in role.ops if op.name == "for")
    return loop


def _obstacle_to_pairs(context: Context, roles: Op, loads: list[Op]) -> Reason | None:
    """The two blocks go round their rings together, and each works out the other's corners."""
    kernel = context.kernel
    producer = roles.regions[0]
    programs = loop_over_programs(producer)
    theirs = loop_over_programs(roles.body)
    may_part = producer.find("cp_async", "if", "while", "barrier", "role_sync") or kernel.launch.resident > 1
    if may_part or len(roles.regions) > 2 or work_varies(context.analyses, theirs.body, theirs):
        return Reason("out-of-step", "the blocks of a pair might not keep in step")
    corners = context.analyses.def_use.slice(coordinate for load in loads for coordinate in load.coordinates)
    known = {programs.index, programs.iteration, *(x.iteration for x in programs.body.find("for")), *kernel.parameters}
    if not all(is_formula(value.op) if value.op else value in known for value in corners):
        return Reason("corner-not-a-formula", "a tile's corner is not a formula of the program id")
    return None


def _has_misaligned_rows(context: Context, load: Op) -> bool:
    """Going by a launch in which every argument is as small as its divisor allows. 16 stands for 16 or more."""
    strides = context.kernel.launch.tensor_maps[load.attrs["map"]].strides[: len(load.attrs["axes"]) - 1]
    arguments = [policy.WELL_ALIGNED_PITCH if each == 16 else each for each in context.kernel.options.divisors]
    return any(evaluate(stride, arguments, (1, 1, 1))[0] % policy.WELL_ALIGNED_PITCH for stride in strides)
