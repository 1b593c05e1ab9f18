"""Checks that asynchronous work is awaited: each token leads, by way of variables and later work, to a wait."""

from __future__ import annotations

from collections import defaultdict

from minitri.ir.core import Kernel, Op, Value, flows
from minitri.ir.declarations import A_PENDING_SUM, A_TOKEN
from minitri.ir.ops import CONTROL

_WAIT_FOR = {"cp_async_commit": "cp_async_wait", "tma_store": "tma_store_wait", "wgmma": "wgmma_wait"}
_is_token = (A_TOKEN | A_PENDING_SUM).admits


def first_unawaited(kernel: Kernel) -> Op | None:
    ops = kernel.body.walk()
    sources: defaultdict[Value, list[Value]] = defaultdict(list)  # the tokens that each one stands for too
    for op in ops:
        if op.name in CONTROL:
            for writers, readers in flows(op):
                for reader in readers:
                    sources[reader] += [writer.operands[position] for writer, position in writers]
        elif op.name in _WAIT_FOR:
            sources[op.result] += op.operands
    for start, wait in _WAIT_FOR.items():
        # A wait for copies that leaves some pending does not end its token. A wgmma's wait names the sums it ends.
        ends = (op for op in ops if op.name == wait and (op.results or not op.attrs["pending"]))
        awaited = _with_sources([operand for op in ends for operand in op.operands], sources)
        if unawaited := next((op for op in ops if op.name == start and op.result not in awaited), None):
            return unawaited
    return _last_uncommitted(ops)


def _with_sources(tokens: list[Value], sources: defaultdict[Value, list[Value]]) -> set[Value]:
    found = set(tokens)
    while tokens:
        earlier = {value for value in sources[tokens.pop()] if _is_token(value.type)} - found
        found |= earlier
        tokens += earlier
    return found


def _last_uncommitted(ops: list[Op]) -> Op | None:
    """A cp.async has no token of its own: it belongs to the next commit."""
    ends = "cp_async_commit", "producer_commit", "cp_async_arrive", "cp_async_drain"
    last = next((op for op in reversed(ops) if op.name == "cp_async" or op.name in ends), None)
    return last if last and last.name == "cp_async" else None
