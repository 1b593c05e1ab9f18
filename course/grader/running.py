"""Runs a case on the simulator: to find its faults, or to count what it does."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np

from grader.cases import Case
from grader.counts import Counter, Counts, with_probes
from minitri import settings
from minitri.check import checking
from minitri.driver.backend import simulator
from minitri.driver.device import Grid
from minitri.driver.launcher import Launcher, make_launcher
from minitri.driver.program import Program
from minitri.driver.simulated import SimulatedDevice, Watched
from minitri.runtime.kernel import CompiledKernel, standing_in

# Warps in step; then some warps held up; then other warps held up, with the last program first.
ORDERS = (Watched(None), Watched(None, seed=1), Watched(None, seed=2, backwards=True))


class WrongResult(Exception):
    """A kernel ran to its end, and left something other than the right answer."""


class Run(NamedTuple):
    kernel: CompiledKernel
    grid: tuple[int, ...]
    counts: Counts


@contextlib.contextmanager
def an_a100() -> Iterator[None]:
    """Compile for an A100 and run on the simulator with all its checks, whatever this machine and its settings are."""
    with (
        settings.override(backend="sim", arch="sm_80", sim_checks="all", debug=0, tuning="none"),
        # minitri tries other schedules only with its own passes, which would give them a start over a student's.
        # Coarsening would mend a student's small or scattered blocks, and so hide what the first lessons show.
        settings.override(disable="replan,coarsen"),
        # With a disk cache, a pass would not run a second time, and its prints would seem to have gone missing.
        settings.override(cache_megabytes=0, assemble=0),
    ):
        yield


def check(case: Case) -> None:
    """Raises at the first fault or wrong result, in any of the orders."""
    with an_a100():
        if case.is_the_students:
            # This names the element and the argument at fault. It compiles a variant, so it suits no pass.
            with checking():
                _launch(case)
        for order in ORDERS:
            with _watched(lambda kernel: kernel.program, lambda kernel, arrays, order=order: order):
                _launch(case)


def debug(case: Case) -> None:
    """Launch once with no check of the compiled code, so that minitri's debugger can take the launch."""
    with an_a100():
        _launch(case)


def measure(case: Case) -> Run:
    """Launch once, check the result, and count."""
    counters: list[Counter] = []

    def probed(kernel: CompiledKernel) -> Program:
        return attrs.evolve(kernel.program, ptx=with_probes(kernel.program.ptx))

    def watch(kernel: CompiledKernel, arrays: Sequence[Any]) -> Watched:
        counters.append(Counter(kernel.program.ptx, kernel.program.shared, arrays))
        return Watched(counters[-1])

    with an_a100(), _watched(probed, watch):
        kernel = _launch(case)
    return Run(kernel, case.grid, counters[-1].counts)


def _watched(
    program_of: Callable[[CompiledKernel], Program], watch: Callable[[CompiledKernel, Sequence[Any]], Watched]
) -> contextlib.AbstractContextManager[None]:
    device = simulator()
    assert isinstance(device, SimulatedDevice)

    def launcher_for(kernel: CompiledKernel) -> Launcher:
        def observe(grid: Grid, values: Sequence[Any], arrays: Sequence[Any]) -> Watched:
            return watch(kernel, arrays)

        program = program_of(kernel)
        return make_launcher(device, program, device.starter(program, observe))

    return standing_in(launcher_for)


def _launch(case: Case) -> CompiledKernel:
    given = case.arguments.items()
    arguments = {name: value.copy() if isinstance(value, np.ndarray) else value for name, value in given}
    kernel: CompiledKernel = case.kernel[case.grid](*arguments.values(), **case.options)
    for name, before in given:
        if name == "out_ptr":
            _compare(name, arguments[name], case.expected, case.tolerance)
        elif isinstance(before, np.ndarray) and not np.array_equal(arguments[name], before):
            raise WrongResult(f"the kernel changed `{name}`, which is an input")
    return kernel


def _compare(name: str, found: np.ndarray, expected: np.ndarray, tolerance: float) -> None:
    wrong = np.argwhere(~np.isclose(found, expected, rtol=tolerance, atol=tolerance))
    if len(wrong):
        first = tuple(wrong[0].tolist())
        hint = " The output starts full of NaNs, so perhaps nothing stored there." if np.isnan(found[first]) else ""
        raise WrongResult(
            f"{len(wrong):,} of the {found.size:,} elements of `{name}` are wrong. "
            f"The first is at {list(first)}: it is {found[first]:.6g}, and should be {expected[first]:.6g}.{hint}"
        )
