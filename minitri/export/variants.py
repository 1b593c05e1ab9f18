"""Compiles the variants that a launch may need, since C cannot compile one when a guard fails.

Python gives up one assumption after another until the rest hold, so any set of them may be asked for. Here a launch
follows the same path for a few steps. After that it goes to a variant that has no guards at all.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator

import attrs

from minitri.driver.program import Program
from minitri.errors import OutOfResources
from minitri.export.ctext import ExportError
from minitri.external.linking import needs_linking
from minitri.ir.launch import INT32_OFFSETS, NOALIAS, TMA
from minitri.runtime.compiler import Request
from minitri.runtime.kernel import CompiledKernel, find_kernel
from minitri.target import PORTABLE_CLUSTER

OF_ARRAYS = INT32_OFFSETS, NOALIAS
"""The assumptions that C can test only against whole allocations. In one large allocation, both fail together."""


@attrs.frozen(eq=False)
class Variant:
    kernel: CompiledKernel
    given_up: frozenset[str]
    otherwise: dict[str, Variant]  # for each assumption that is tested, where to go if it fails

    def family(self) -> Iterator[Variant]:
        """This variant and all that it may lead to, some of them more than once."""
        yield self
        for other in self.otherwise.values():
            yield from other.family()


def _code(program: Program) -> tuple[object, ...]:
    """All of a program but its assumptions about arrays."""
    return attrs.astuple(attrs.evolve(program, disjoint=(), overlapping=(), small=()))


class Fallbacks:
    """The variants of one request. `promised` are the assumptions that the user vouches for."""

    def __init__(self, request: Request, promised: Collection[str]) -> None:
        self.request = request
        self.promised = promised
        self._made: dict[tuple[frozenset[str], int, bool], Variant] = {}
        self._unguarded: Variant | None = None

    def fastest(self, steps: int) -> Variant:
        """The variant that Python would try first, with fallbacks for so many assumptions failing at once."""
        # As in `CompiledKernel.without`, a fallback may rely only on the divisors that this variant does.
        self.request = self.request.assuming_only(self._compile(frozenset()).program.sensitive)
        return self._variant(frozenset(), steps, arrays_failed=False)

    def unguarded(self) -> Variant:
        if self._unguarded is None:
            try:
                self._unguarded = self._give_up_everything()
            except OutOfResources:
                # It may need more shared memory than the variants that stand before it, and it has to exist.
                options = self.request.options
                shallow = attrs.evolve(options, build=attrs.evolve(options.build, num_stages=1), schedule=None)
                smaller = Fallbacks(attrs.evolve(self.request, options=shallow), self.promised)
                self._unguarded = smaller._give_up_everything()
        return self._unguarded

    def _give_up_everything(self) -> Variant:
        given_up: frozenset[str] = frozenset()
        while assumed := self._assumed(kernel := self._compile(given_up)):  # one switch's going may bring in another
            assert given_up.isdisjoint(assumed), f"{assumed} are off, yet made assumptions"
            given_up = given_up.union(assumed)
        return Variant(kernel, given_up, {})

    def _compile(self, given_up: frozenset[str]) -> CompiledKernel:
        options = self.request.options
        for switch in given_up:
            options = options.without(switch)
        kernel = find_kernel(attrs.evolve(self.request, options=options))
        if TMA in given_up and kernel.program.tensor_maps:
            raise ExportError(f"{kernel.name} calls for TMA itself, so it has no variant to fall back on without it.")
        if kernel.program.cluster > PORTABLE_CLUSTER:
            raise ExportError(f"{kernel.name} has clusters of over {PORTABLE_CLUSTER} blocks, which some GPUs lack.")
        if needs_linking(kernel.program.ptx):
            raise ExportError(f"{kernel.name} needs the driver's linker. Only libraries of PTX can be exported.")
        return kernel

    def _assumed(self, kernel: CompiledKernel) -> list[str]:
        program = kernel.program
        switches = {each[0] for each in program.disjoint} | {guard[0] for guard in program.requires}
        switches.update([INT32_OFFSETS] * bool(program.small), [TMA] * bool(program.tensor_maps))
        return sorted(switches.difference(self.promised))

    def _is_idle(self, switch: str, given_up: frozenset[str]) -> bool:
        """Whether the kernel is the same without an assumption, which then need not be tested."""
        try:
            return _code(self._compile(given_up).program) == _code(self._compile(given_up | {switch}).program)
        except OutOfResources:
            return False

    def _variant(self, given_up: frozenset[str], steps: int, arrays_failed: bool) -> Variant:
        key = given_up, steps, arrays_failed
        if key in self._made:
            return self._made[key]
        without = given_up
        for switch in self._assumed(self._compile(given_up)):
            if switch in OF_ARRAYS and self._is_idle(switch, without):
                without |= {switch}
        kernel = self._compile(without)
        otherwise = {}
        for switch in self._assumed(kernel):
            of_arrays = switch in OF_ARRAYS
            left = steps if of_arrays and arrays_failed else steps - 1
            otherwise[switch] = self._fallback(given_up | {switch}, left, arrays_failed or of_arrays)
        return self._made.setdefault(key, Variant(kernel, given_up, otherwise))

    def _fallback(self, given_up: frozenset[str], steps: int, arrays_failed: bool) -> Variant:
        try:
            return self.unguarded() if steps < 0 else self._variant(given_up, steps, arrays_failed)
        except OutOfResources:
            return self.unguarded()
