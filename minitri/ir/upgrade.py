"""Brings text of an earlier version up to date, between parsing and verifying. Nothing else knows of old versions.

In version 1 a kernel had one dictionary of attributes, asynchronous work had no tokens, rings were known by number, and
many ops and passes had other names. It had no stages either, so one is worked out from the pass that it comes after.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import attrs

from minitri.ir.builder import Builder, rewrite
from minitri.ir.core import Op, Region, Value, flows
from minitri.ir.declarations import Stage
from minitri.ir.expressions import OPERATORS, Expression
from minitri.ir.former_names import FORMER_NAMES
from minitri.ir.launch import TMA
from minitri.ir.options import Options
from minitri.ir.state import State, thread_state
from minitri.ir.types import BARRIER_BUFFER, I32, I64, RING, TOKEN, Pending, Type
from minitri.target import WARPGROUP

Records = dict[str, dict[str, Any]]
"""The fields of a kernel's "options", "progress", "schedule" and "launch", as the text has them."""

_OPS = {
    "copy": "cp_async", "copy_commit": "cp_async_commit", "copy_wait": "cp_async_wait", "box_load": "tma_load",
    "box_store": "tma_store", "box_wait": "tma_store_wait", "specialize": "roles", "ring_reserve": "producer_acquire",
    "ring_publish": "producer_commit", "ring_take": "consumer_wait", "ring_release": "consumer_release",
    "turn": "ping_pong",
}  # fmt: skip
# The passes after which a kernel is at each stage. Text from among the first can go through them all again.
_STAGES = {
    Stage.SOURCE: "offsets simplify steps licm cse polling induction unroll dce unwrap signs ranges",
    Stage.TILE: "interface uniformity distinct coalesce",
    Stage.BUFFERED: "lookups widen flip pairs",
    Stage.SELECTED: "dots specialize box-stores persist pipeline multicast masks scatter",
    Stage.LAID_OUT: "layouts defer bunch collectives",
    Stage.LOWERED: "exchange batch rotate overlap",
    Stage.ALLOCATED: "allocate barriers fences turns",
}
_QUEUES = {"cp_async_commit": "copies", "cp_async_wait": "copies", "tma_store": "stores", "tma_store_wait": "stores"}
_BOTH_ROLES = 3  # the named barrier at which they met
_FAR = (1 << 31) - 1
_PITCH = 16


class UpgradeError(Exception):
    def __init__(self, message: str, op: Op | None = None) -> None:
        super().__init__(message)
        self.op = op


def upgrade(version: int, records: Records, body: Region) -> None:
    """Change a kernel in place. The body of saved PTX has its parameters and no ops."""
    if version > 1:
        return
    upgrader = _FromVersion1(records, body)
    try:
        upgrader.run()
    except (AssertionError, AttributeError, LookupError, TypeError, ValueError):  # nothing has been verified yet
        op = upgrader.op
        raise UpgradeError(f"{f'`{op.name}`' if op else 'the kernel'} is not as version 1 has it", op) from None


class _FromVersion1:
    def __init__(self, records: Records, body: Region) -> None:
        self.body = body
        self.records = records
        self.launch = records["options"]  # what is left of the attributes once the others are taken out
        self.rings: dict[int, Value] = {}
        self.loops: list[dict[str, Any]] = []
        self.shifts: dict[int, Expression] = {}
        self.stage = Stage.SOURCE
        self.is_numbered = False  # whether it is past the pass that now numbers the loops
        self.op: Op | None = None  # the one that is being upgraded

    def run(self) -> None:
        launch = self.launch
        options = {name: launch.pop(name) for name in attrs.fields_dict(Options) if name in launch}
        self.records |= {"options": options, "progress": self._progress(), "launch": launch}
        self.warps = options.get("num_warps", Options().num_warps)
        self._guards()
        self._tensor_maps()
        self._rings()
        rewrite(self.body, self._upgrade)
        for region in [region for op in self.body.find("roles") for region in op.regions] or [self.body]:
            _add_tokens(region)
        self.records["schedule"] = {"loops": tuple(self.loops)}
        if "threads" in launch:
            self.records["schedule"] |= {"producer": True, "blocks": launch.get("blocks")}

    def _progress(self) -> dict[str, Any]:
        after = self.launch.pop("after", None) or ("turns" if "shared" in self.launch or not self.body.ops else "dce")
        stages = [stage for stage, passes in _STAGES.items() if after in passes.split()]
        if not stages:
            raise UpgradeError(f"the kernel's `after` is {after!r}, which is not a pass")
        self.stage = stages[0]
        self.is_numbered = self.stage > Stage.TILE or after in ("distinct", "coalesce")
        return {"stage": str(self.stage), "after": FORMER_NAMES.get(after, after)} if self.stage else {}

    def _guards(self) -> None:
        def group(entry: Any) -> Any:
            return (entry,) if isinstance(entry, int) else entry

        launch = self.launch
        launch["requires"] = tuple((FORMER_NAMES.get(name, name), *rest) for name, *rest in launch.get("requires", ()))
        pairs = launch.get("disjoint", ())
        launch["disjoint"] = tuple((FORMER_NAMES.get(name, name), group(i), group(j)) for name, i, j in pairs)

    def _tensor_maps(self) -> None:
        """A tensor could begin some bytes after its base. It now gets one more axis, which covers that distance."""
        for number, tensor in enumerate(self.launch.get("tensor_maps", ())):
            offset = tensor.pop("offset", 0)
            if offset and not self.body.ops:
                raise UpgradeError("a tensor map with an `offset` can be read from IR, but not from PTX")
            if offset:
                tensor["shape"] = (*tensor["shape"], _FAR)
                tensor["strides"] = (*tensor["strides"], _PITCH)
                tensor["box"] = (*tensor["box"], 1)
                self.shifts[number] = offset
                self.launch["requires"] += ((TMA, offset, 0, _PITCH * (_FAR - 1)),)

    def _rings(self) -> None:
        """A ring goes in front of its buffers, which now take it as an operand."""
        rings = [op for op in self.body.ops if op.name == "ring"]
        for self.op in rings:
            self.rings[self.op.attrs.pop("number", len(self.rings))] = self.op.result
            self.op.result.type = Type(RING)
        self.body.ops = rings + [op for op in self.body.ops if op.name != "ring"]

    def _upgrade(self, op: Op, builder: Builder) -> None:
        self.op = op
        op.name = _OPS.get(op.name, op.name)
        if op.name == "allocate" and "ring" in op.attrs:
            op.operands = [self.rings[op.attrs.pop("ring")]]
            del op.attrs["slots"]
        elif op.name == "roles":
            first = self.rings[min(self.rings)].op
            assert first is not None
            op.attrs |= {"warps": (WARPGROUP // 32, self.warps), "elected": (first.attrs["writers"] == 1, False)}
        elif op.name == "barrier" and op.attrs.pop("roles", False):
            op.attrs = {"number": _BOTH_ROLES, "threads": self.launch["threads"]}
        elif op.name == "wgmma":
            op.result.type = Pending.of_block(op.result.type)
        elif op.name == "for":
            self._loop(op, builder)
        elif op.name == "tma_load":
            op.operands[1:3] = [builder.value("full_barrier", *op.operands[1:3], type=BARRIER_BUFFER)]
        if op.name in ("tma_load", "tma_store") and op.attrs["map"] in self.shifts:
            in_bytes = self._compute(builder, self.shifts[op.attrs["map"]])
            op.operands.append(builder.cast(builder.binary("div", in_bytes, _PITCH), I32))

    def _loop(self, loop: Op, builder: Builder) -> None:
        """What one pass told another through a loop's attributes is now in the schedule."""
        for name in ("copies_last", "early"):
            loop.attrs.pop(name, None)
        choices: dict[str, Any] = {"rotate": True} if loop.attrs.pop("rotated", False) else {}
        choices |= {"loads": "registers"} if loop.attrs.pop("bunch", 0) else {}
        if self.is_numbered:
            loop.attrs["number"] = len(self.loops)
            self.loops.append(choices)
        if not any(value.made_by("wgmma") for value in loop.body.yielded):
            return
        for (before, end), readers in flows(loop):
            following = end[0].operands[end[1]]
            if following.made_by("wgmma"):
                loop.operands[before[1]] = builder.value("as_pending", loop.operands[before[1]], type=following.type)
                for reader in readers:
                    reader.type = following.type

    def _compute(self, builder: Builder, expression: Expression) -> Value:
        """In the kernel, what the launcher used to."""
        if isinstance(expression, int):
            return builder.constant(expression, Type(I64))
        kind, *operands = expression
        if kind == "parameter":
            return builder.cast(self.body.arguments[operands[0]], I64)
        if kind == "fits":
            exact = self._compute(builder, operands[2])
            return builder.cast(builder.cast(exact, I32), I64) if tuple(operands[:2]) == I32.limits else exact
        assert kind in OPERATORS
        return builder.value(kind, *(self._compute(builder, operand) for operand in operands))


def _add_tokens(region: Region) -> None:
    def updates(op: Op) -> list[str]:
        return [_QUEUES[op.name]] if op.name in ("cp_async_commit", "tma_store") else []

    def step(op: Op, builder: Builder, state: State) -> Sequence[Value] | None:
        if op.name in _QUEUES:
            op.operands.insert(0, state[_QUEUES[op.name]])
        for queue in updates(op):
            op.results = [Value(Type(TOKEN), op=op)]
            state[queue] = op.result
        return None

    top = Builder()
    queues = sorted({_QUEUES[op.name] for op in region.find(*_QUEUES)})
    state: State = {queue: top.value("token", type=Type(TOKEN)) for queue in queues}
    if state:
        thread_state(region, state, updates, step)
        region.ops[:0] = top.ops


def upgrade_ptx(ptx: str, launch_comment: str) -> str:
    """Mends a race in the PTX of version 1, where an arrival by copies could overtake the `expect_tx` before it.

    Such an arrival becomes two: one that only holds the phase open until the copies land, and an ordinary one that
    counts. Both stay on its line, so that errors still name the lines of the file.
    """
    if launch_comment.split()[1] != "1" or "mbarrier.expect_tx" not in ptx:
        return ptx
    return re.sub(
        r"(@!?%\w+\s+)?cp\.async\.mbarrier\.arrive\.noinc(\S+)\s+(\[.*?\]);",
        r"\1cp.async.mbarrier.arrive\2 \3; \1mbarrier.arrive\2 _, \3;",
        ptx,
    )
