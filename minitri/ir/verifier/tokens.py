"""Checks that asynchronous work is awaited: each token leads, by way of variables and later work, to a wait."""

from __future__ import annotations

from collections import defaultdict

from minitri.ir.core import Kernel, Op, Value, flows
from minitri.ir.declarations import A_PENDING_SUM, A_TOKEN, Trait
from minitri.ir.ops import CONTROL, has_effect, names_with

_WAITS = names_with(Trait.AWAITS)
_is_token = (A_TOKEN | A_PENDING_SUM).admits


def first_unawaited(kernel: Kernel) -> Op | None:
    sources: defaultdict[Value, list[Value]] = defaultdict(list)  # the tokens that each one stands for too
    awaited: list[Value] = []
    starts = []
    for op in kernel.body.walk():
        if op.name in _WAITS:
            # A wait for copies that leaves some pending does not end its token. A wgmma's wait names the sums it ends.
            awaited += op.operands if op.results or not op.attrs["pending"] else []
        elif op.name in CONTROL:
            for writers, readers in flows(op):
                for reader in readers:
                    sources[reader] += [writer.operands[position] for writer, position in writers]
        elif has_effect(op) and op.results and _is_token(op.results[0].type):
            starts.append(op)
            sources[op.result] += op.operands
    seen = set(awaited)
    while awaited:
        earlier = {value for value in sources[awaited.pop()] if _is_token(value.type)} - seen
        seen |= earlier
        awaited += earlier
    return next((op for op in starts if op.result not in seen), None)
