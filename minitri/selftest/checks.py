"""The self-test's checks. Each names the instructions that it is there to run, and counts only if its PTX has them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from minitri.ir.schedule import Schedule
from minitri.selftest import problems
from minitri.selftest.problems import Problem, Size
from minitri.target import Feature, Target

_TMA_LOAD = "cp.async.bulk.tensor.2d.shared"
_TMA_STORE = "cp.async.bulk.tensor.2d.global"
_PRODUCER = _TMA_LOAD, "mbarrier.try_wait"
_TILES = {64: ((64, 128), 4), 128: ((128, 128), 8), 256: ((256, 128), 8)}  # by M: the tile and the warps
_TCGEN05_KINDS = {"f16": "f16", "bf16": "f16", "tf32": "tf32", "fp8": "f8f6f4", "int8": "i8"}
_OPERANDS = {"f16": "f32.f16.f16", "bf16": "f32.bf16.bf16", "tf32": "f32.tf32.tf32", "fp8": "f32.e4m3.e4m3"}
_OPERANDS["int8"] = "s32.s8.s8"
_SCALED_KINDS = {"MXFP8": "mxf8f6f4", "MXFP4": "mxf4", "NVFP4": "mxf4nvf4"}


class Check(NamedTuple):
    name: str
    problem: Callable[[Size], Problem]
    instructions: tuple[str, ...]  # for each, one line of the PTX must have all its words
    warps: int
    options: Mapping[str, Any] = {}  # for the new code alone


def checks_for(target: Target) -> list[Check]:
    """Those for the features that the target has."""
    checks = list[Check]()
    if target.has(Feature.ROLES):
        checks += [*_matmuls(target), *_attentions(target), *_schedules(target)]
    if target.has(Feature.SCALED_MMA) or target.has(Feature.TCGEN05):
        checks += _scaled_matmuls(target)
    # A GPU runs the PTX of older ones, which gives code for the T4 a trial on any card.
    for kind, shape in ("f16", "m16n8k8"), ("int8", "m8n8k16"):
        checks.append(_matmul(f"{kind} matmul for sm_75", kind, 64, (f"mma.sync {shape}",), arch="sm_75"))
    return checks


def _dot(target: Target, kind: str) -> tuple[str, ...]:
    """The target's fastest instruction for a type, with those that it needs around it."""
    if target.has(Feature.TCGEN05):
        return f"tcgen05.mma kind::{_TCGEN05_KINDS[kind]}", "tcgen05.alloc", "tcgen05.commit", "tcgen05.ld"
    return (f"{'wgmma.mma_async' if target.has(Feature.WGMMA) else 'mma.sync'} {_OPERANDS[kind]}",)


def _matmul(
    name: str, kind: str, rows: int, instructions: tuple[str, ...], by_descriptors: bool = False, **options: Any
) -> Check:
    tile, warps = _TILES[rows]
    problem = functools.partial(problems.matmul, kind=kind, tile=tile, by_descriptors=by_descriptors)
    return Check(name, problem, instructions, warps, options)


def _matmuls(target: Target) -> Iterator[Check]:
    """With the schedule that the planner chooses."""
    for kind in problems.TYPES:
        if kind == "int8" and target.has(Feature.TCGEN05) and not target.has(Feature.TCGEN05_INTEGERS):
            continue  # its code is the plain target's
        for rows in _TILES:
            yield _matmul(f"{kind} matmul, M = {rows}", kind, rows, (*_dot(target, kind), *_PRODUCER))
    for rows in _TILES:
        instructions = *_dot(target, "f16"), *_PRODUCER
        yield _matmul(f"f16 matmul of descriptors, M = {rows}", "f16", rows, instructions, by_descriptors=True)


def _attentions(target: Target) -> Iterator[Check]:
    for width, is_causal in (64, False), (128, True):
        problem = functools.partial(problems.attention, width=width, is_causal=is_causal)
        name = f"{'causal ' * is_causal}attention, D = {width}"
        yield Check(name, problem, (*_dot(target, "f16"), *_PRODUCER), 8)


def _schedules(target: Target) -> Iterator[Check]:
    """The paths that the planner takes for other kernels than these."""
    dot = _dot(target, "f16")
    forced = Schedule(producer=True, persistent=True, store_bytes=16384)
    yield _matmul("persistent blocks, TMA stores", "f16", 128, (*dot, _TMA_LOAD, _TMA_STORE), schedule=forced)
    yield _matmul("traded registers", "f16", 256, (*dot, "setmaxnreg"), schedule=Schedule(registers=(40, 232)))
    copies = *dot, "cp.async.cg", "cp.async.mbarrier"
    yield _matmul("a producer without TMA", "f16", 128, copies, schedule=Schedule(producer=True), disable=["tma"])
    if target.has(Feature.ASYNC_DOTS):
        yield _matmul("no producer", "f16", 128, (*dot, "cp.async.wait_group"), schedule=Schedule(producer=False))
        fed = "mma.sync", *_PRODUCER
        yield _matmul("a producer of mma.sync", "f16", 128, fed, schedule=Schedule(producer=True), disable=["wgmma"])
    if target.has(Feature.MULTICAST):
        shared = Schedule(blocks=1, persistent=True, cluster=2)
        yield _matmul("multicast to two blocks", "f16", 128, (*dot, f"{_TMA_LOAD} multicast"), schedule=shared)
    if target.has(Feature.TCGEN05):
        own = Schedule(producer=True, mma_role=False)
        yield _matmul("dots started by the consumers", "f16", 128, (*dot, *_PRODUCER), schedule=own)
        for kind in "f16", "fp8":
            pair = *_dot(target, kind), "tcgen05.mma cta_group::2", "tcgen05.commit multicast"
            yield _matmul(f"{kind} matmul by two blocks", kind, 128, pair, schedule=Schedule(paired=True))


def _scaled_matmuls(target: Target) -> Iterator[Check]:
    opcode = "tcgen05.mma" if target.has(Feature.TCGEN05) else "mma.sync"
    for name, kind in _SCALED_KINDS.items():
        problem = functools.partial(problems.scaled_matmul, kind=name)
        dot = f"{opcode} block_scale kind::{kind}"
        if not target.has(Feature.TCGEN05):
            yield Check(f"{name} scaled matmul", problem, (dot,), 8)
            continue
        yield Check(f"{name} scaled matmul", problem, (dot, "tcgen05.cp"), 8)
        own = {"schedule": Schedule(mma_role=False)}
        yield Check(f"{name} scaled matmul by the consumers", problem, (dot, "tcgen05.st"), 8, own)


def missing_from(ptx: str, instructions: tuple[str, ...]) -> list[str]:
    lines = [line.partition("//")[0] for line in ptx.splitlines()]
    return [each for each in instructions if not any(all(word in line for word in each.split()) for line in lines)]
