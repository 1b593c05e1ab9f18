"""Keep a specialised kernel's blocks resident, each running one program after another.

A new block starts with empty rings, and an old one ends with idle tensor cores while its results leave. For a matmul
with a short K that is a fifth of the time. In a loop over programs, the producer runs on into the next tile while the
consumers finish this one.

    producer: P(program_id)             producer: for id in range(block, programs, blocks): P(id)
    consumers: C(program_id)     =>     consumers: for id in range(block, programs, blocks): C(id)

Programs are then neither all running nor started as others finish, so those that may wait for each other, and those
whose work differs, are left to the hardware's scheduler.
"""

from __future__ import annotations

from collections.abc import Sequence

from minitri.ir import Builder, Op, Region, Type, Value, rewrite
from minitri.ir.launch import PROGRAMS
from minitri.ir.ops import CONTROL, is_volatile
from minitri.ir.types import I32, U32
from minitri.passes.analysis.affine import AffineAnalysis
from minitri.passes.analysis.host import HostView
from minitri.passes.analysis.structure import Structure, controls
from minitri.passes.context import Context


def make_persistent(context: Context) -> None:
    kernel = context.kernel
    for roles in kernel.body.find("specialize"):
        if why := _obstacle(context, roles):
            context.declined(roles, f"the kernel is not made persistent: {why}")
            return
        for region in roles.regions:
            _loop_over_programs(region, Builder(location=roles.location))
        kernel.attrs["resident"] = kernel.attrs["blocks"]
        context.require(context.running, PROGRAMS, 0, 1 << 30)
        context.did(roles, "the kernel is persistent: resident blocks loop over the programs")


def _obstacle(context: Context, roles: Op) -> str | None:
    structure, users = Structure(context.kernel), roles.body.users()
    affine, host = AffineAnalysis(structure), HostView(structure)
    if context.kernel.attrs["pdl"]:
        return "it is launched with PDL"
    if "waits" in context.kernel.attrs:
        return "its programs may wait for each other"
    for op in roles.body.walk():
        if op.name == "while" or is_volatile(op) or op.attrs.get("pure") is False:
            return f"its programs may wait for each other in a `{op.name}`"
        if op.name in ("print", "assert"):
            return f"a `{op.name}` shows the number of its block"
        if op.name == "atomic" and users[op.result]:
            return "it uses the result of an atomic"
        # The blocks of a cluster also count on going round their rings equally often.
        if op.name in CONTROL and any(inner.name in ("wgmma", "ring_take") for inner in op.walk()):
            sources = structure.slice(controls(op))
            start, stop = (affine(bound) for bound in op.operands[:2]) if op.name == "for" else (None, None)
            if start and stop:
                sources = structure.slice([*(stop - start).base.atoms, op.operands[2]])
            if not all(host.is_fixed(value) for value in sources if value.made_by("program_id", "load")):
                return "the amount of work depends on the program"
    return None


def _loop_over_programs(region: Region, builder: Builder) -> None:
    """Buffers for stores, and the last wait for them, stay outside the loop."""
    *ops, end = region.ops
    closing = [ops.pop()] if ops and ops[-1].name == "box_wait" else []
    lasting = [buffer.op for wait in closing for buffer in wait.operands if buffer.op]
    builder.ops += lasting
    scalar = Type(I32)
    sizes = [builder.value("num_programs", type=scalar, axis=axis) for axis in range(3)]
    count = builder.value("mul", builder.value("mul", sizes[0], sizes[1]), sizes[2])
    start, step = (builder.value(name, type=scalar, axis=0, physical=True) for name in ("program_id", "num_programs"))
    with builder.region(scalar, scalar) as body:
        rest, ids = builder.cast(body.arguments[0], U32), []
        for size in sizes[:-1]:
            ids.append(builder.cast(builder.value("rem", rest, builder.cast(size, U32)), I32))
            rest = builder.value("div", rest, builder.cast(size, U32))
        ids.append(builder.cast(rest, I32))
        builder.ops += [op for op in ops if op not in lasting]
        builder.finish()

    def identify(op: Op, _: Builder) -> Sequence[Value] | None:
        return [ids[op.attrs["axis"]]] if op.name == "program_id" else None

    rewrite(body, identify)
    body.arguments[0].name = "program"
    builder.op("for", [start, count, step], [], [body])
    region.ops = [*builder.ops, *closing, end]
