"""Finds the program for a request: in memory, else on disk, else by compiling."""

from __future__ import annotations

import contextvars
import copy
import functools
import os
import re
import sys
import threading
from collections.abc import Callable
from typing import Any

import attrs

from minitri import ir, settings
from minitri.driver import ptxas
from minitri.errors import OutOfResources
from minitri.ir.targets import REGISTERS
from minitri.lang.arguments import Argument, Parameter
from minitri.lang.source import SourceFunction
from minitri.passes.inserted import table_with
from minitri.passes.order import Pass
from minitri.runtime import store
from minitri.runtime.lowering import Lowered, lower
from minitri.runtime.options import Options
from minitri.runtime.specialise import family_key, least_divisor, parameters_of, with_parameters

_HEAVY_SPILL = 512  # bytes for each thread


@attrs.frozen(eq=False, slots=False)
class Request:
    """All that a compiled kernel depends on."""

    function: SourceFunction
    arguments: dict[str, Argument]
    options: Options

    @functools.cached_property
    def family(self) -> tuple[Any, ...]:
        """Requests of one family differ only in their divisors."""
        return self.function.cache_key, self.options, *((name, family_key(x)) for name, x in self.arguments.items())

    @functools.cached_property
    def divisors(self) -> tuple[int, ...]:
        return tuple(parameter.divisor for parameter in parameters_of(tuple(self.arguments.values())))

    @functools.cached_property
    def key(self) -> str:
        return store.key_of(store.code_version(), self.family, self.divisors)

    def assuming_only(self, positions: tuple[int, ...]) -> Request:
        """This request, with no divisor known of the other parameters beyond a pointer's own alignment."""
        counter = iter(range(len(self.divisors)))

        def weaken(parameter: Parameter) -> Parameter:
            return parameter if next(counter) in positions else Parameter(parameter.type, least_divisor(parameter.type))

        return attrs.evolve(self, arguments={name: with_parameters(x, weaken) for name, x in self.arguments.items()})

    def build(self) -> ir.Kernel:
        from minitri.lang.kernel import build_kernel

        function = getattr(self.function, "whole", self.function)  # see `detached.py`
        with _python_lock:
            return build_kernel(function, self.arguments, self.options.build)

    @property
    def passes(self) -> tuple[Pass, ...]:
        return table_with(self.options.inserted)

    def lower(self) -> Lowered:
        return lower(self.build(), self.options.disabled, self.passes)


# Threads gain nothing by running the compiler together, so it need not be safe for them to.
_python_lock = threading.RLock()


def python_lock() -> threading.RLock:
    return _python_lock


def _renew_lock() -> None:
    global _python_lock
    _python_lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


def lower_here(request: Request) -> bytes:
    with _python_lock:
        return request.lower().to_bytes()


class Postponed(Exception):
    """Raised in place of compiling, while the autotuner is collecting requests to compile together."""

    def __init__(self, request: Request) -> None:
        self.request = request


postponing = contextvars.ContextVar("postponing", default=False)
_too_big: dict[str, OutOfResources] = {}


def compile_request(request: Request, make: Callable[[Request], bytes] = lower_here) -> Lowered:
    if postponing.get():
        raise Postponed(request)
    if request.key in _too_big:  # the autotuner asks again for each new key
        raise copy.copy(_too_big[request.key])
    try:
        lowered = Lowered.from_bytes(store.fetch("kernel", request.key, lambda: make(request)))
    except OutOfResources as error:
        _too_big[request.key] = copy.copy(error)
        raise
    wanted = settings.remarks()
    for remark in lowered.remarks:
        if wanted & {"all", "1", remark.origin}:
            print(remark, file=sys.stderr)
    return lowered


def _second_try(first: ptxas.Assembly, ptx: str) -> str | None:
    """A directive with which ptxas may choose its number of registers better."""
    if re.search("maxnreg|minncta|wgmma", ptx):
        return None
    # A multiprocessor holds 2,048 threads of 32 registers, but only 1,536 of 33. ptxas sometimes stops just short.
    if 32 < first.registers <= 36 and first.local_bytes < _HEAVY_SPILL:
        return ".maxnreg 32"
    # If even all the registers would not do, it tends to take the fewest, and spills several times as much.
    if first.registers <= 64 and first.local_bytes >= _HEAVY_SPILL:
        return ".minnctapersm 1"
    # It delays loads to save registers. If no second block fits even so, that buys nothing, and all the warps wait.
    threads = re.search(r"\.reqntid (\d+)", ptx)
    is_alone = threads and REGISTERS // 2 < first.registers * int(threads[1]) <= REGISTERS * 7 // 8
    return ".minnctapersm 1" if is_alone and "mma.sync" not in ptx else None


def assemble(ptx: str, gpu: str, options: tuple[str, ...]) -> ptxas.Assembly | None:
    """Machine code, or None if there is no ptxas. The key is the PTX, which many edits to a kernel leave as it was."""
    assembler = ptxas.find()
    if assembler is None:
        return None

    def make() -> bytes:
        assembly = assembler.assemble(ptx, gpu, options)
        if not options and (directive := _second_try(assembly, ptx)):
            second = assembler.assemble(ptx.replace("\n.reqntid", f"\n{directive}\n.reqntid", 1), gpu, options)
            assembly = assembly if second.local_bytes > assembly.local_bytes else second
        return store.encode(assembly.log) + b"\n" + assembly.cubin

    log, _, cubin = store.fetch("cubin", store.key_of(assembler.identity(), gpu, options, ptx), make).partition(b"\n")
    return ptxas.Assembly(cubin, store.decode(log))
