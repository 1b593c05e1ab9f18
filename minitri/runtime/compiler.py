"""Finds the program for a request: in memory, else on disk, else by compiling."""

from __future__ import annotations

import contextvars
import copy
import functools
import sys
from collections.abc import Callable
from typing import Any

import attrs

from minitri import ir, settings
from minitri.collector import collector_paused
from minitri.driver import ptxas
from minitri.errors import CompilationError, OutOfResources, TritonError
from minitri.ir.launch import FULL_GRID
from minitri.ir.schedule import Schedule
from minitri.lang.python.source import SourceFunction
from minitri.lang.semantics.arguments import Argument, BuildOptions, Parameter
from minitri.passes.inserted import table_with
from minitri.passes.table import PASSES, Pass
from minitri.runtime import store
from minitri.runtime.lowering import Lowered, lower
from minitri.runtime.options import Options
from minitri.runtime.registers import assemble_well
from minitri.runtime.specialise import family_key, least_divisor, parameters_of, portable_key, with_parameters
from minitri.runtime.translation import Translation, translate
from minitri.runtime.translation import python_lock as python_lock
from minitri.schedule.choices import REPLAN
from minitri.schedule.occupancy import for_one_wave
from minitri.schedule.pairs import with_blocks


@attrs.frozen(eq=False, slots=False)
class Request:
    """All that a compiled kernel depends on."""

    function: SourceFunction
    arguments: dict[str, Argument]
    options: Options
    # A variant that is made from this request shares these, and so is the same kernel whatever has changed since.
    translations: dict[BuildOptions, Translation] = attrs.field(factory=dict, kw_only=True)

    @property
    def translation(self) -> Translation:
        build = self.options.build
        if build not in self.translations:
            self.translations[build] = translate(self.function, self.arguments, build)
        return self.translations[build]

    @property
    def digest(self) -> str:
        """A hash of the IR that the passes start from. A file of IR stands in for a function, and has its own."""
        return self.translation.digest if isinstance(self.function, SourceFunction) else self.function.cache_key

    @functools.cached_property
    def family(self) -> tuple[Any, ...]:
        """Requests of one family differ only in their divisors. It means the same in every process."""
        arguments = ((name, family_key(x, portable_key)) for name, x in self.arguments.items())
        return self.digest, self.options, *arguments

    @functools.cached_property
    def divisors(self) -> tuple[int, ...]:
        return tuple(parameter.divisor for parameter in parameters_of(tuple(self.arguments.values())))

    @functools.cached_property
    def key(self) -> str:
        """Names the compiled kernel, or the error that prevents there being one."""
        try:
            return store.key_of(store.code_version(), self.family, self.divisors)
        except CompilationError as error:
            return store.key_of(str(error))

    def assuming_only(self, positions: tuple[int, ...]) -> Request:
        """This request, with no divisor known of the other parameters beyond a pointer's own alignment."""
        counter = iter(range(len(self.divisors)))

        def weaken(parameter: Parameter) -> Parameter:
            is_kept = next(counter) in positions
            return parameter if is_kept else attrs.evolve(parameter, divisor=least_divisor(parameter.type))

        return attrs.evolve(self, arguments={name: with_parameters(x, weaken) for name, x in self.arguments.items()})

    def scheduled(self, schedule: Schedule | None, is_tuned: bool = False) -> Request:
        return attrs.evolve(self, options=attrs.evolve(self.options, schedule=schedule, is_tuned=is_tuned))

    def build(self) -> ir.Kernel:
        """A copy of the front end's IR, for passes to change."""
        kernel = self.translation.kernel.clone()
        kernel.options = attrs.evolve(kernel.options, divisors=self.divisors)
        self.force_schedule(kernel)
        if self.options.build.num_ctas > 1 and kernel.schedule.spread is None and not kernel.options.by_hand:
            kernel.schedule = with_blocks(kernel, self.options.build.num_ctas)
        return kernel

    def force_schedule(self, kernel: ir.Kernel) -> None:
        forced = self.options.schedule
        if forced and kernel.options.by_hand and attrs.evolve(forced, register_bound=None) != Schedule():
            raise TritonError(f"{kernel.name} is scheduled by hand, so `schedule` can set only its `register_bound`")
        kernel.schedule = forced or kernel.schedule

    @property
    def passes(self) -> tuple[Pass, ...]:
        return table_with(self.options.inserted)

    def lower(self) -> Lowered:
        return lower(*self.for_lowering(), self.passes)

    def for_lowering(self) -> tuple[ir.Kernel, tuple[str, ...]]:
        """The IR and the switches that are off. Which variant runs may depend on the batch, so none is replanned."""
        kernel = self.build()
        if not self.options.given_up or self.passes != PASSES:
            return kernel, self.options.disabled
        is_one_wave = FULL_GRID in self.options.given_up
        kernel.schedule = for_one_wave(self.forced, kernel.schedule) if is_one_wave else self.forced
        return kernel, (*self.options.disabled, REPLAN)

    @functools.cached_property
    def forced(self) -> Schedule:
        """The user's choices and those of replanning. A variant has those of its original."""
        return compile_request(attrs.evolve(self, options=self.options.original)).forced


def lower_here(request: Request) -> bytes:
    with python_lock(), collector_paused():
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


def assemble(ptx: str, gpu: str, options: tuple[str, ...]) -> ptxas.Assembly | None:
    """Machine code, or None if there is no ptxas. The key is the PTX, which many edits to a kernel leave as it was."""
    assembler = ptxas.find()
    if assembler is None:
        return None

    def make() -> bytes:
        assembly = assemble_well(assembler, ptx, gpu, options)
        return store.encode(assembly.log) + b"\n" + assembly.cubin

    log, _, cubin = store.fetch("cubin", store.key_of(assembler.identity(), gpu, options, ptx), make).partition(b"\n")
    return ptxas.Assembly(cubin, store.decode(log))
