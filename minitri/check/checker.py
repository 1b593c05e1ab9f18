"""Takes over every launch, and runs it on the simulator under the checkers."""

from __future__ import annotations

import contextlib
import functools
import io
import threading
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import attrs

from minitri import settings
from minitri.check.findings import Finding, Step
from minitri.check.inspector import Inspector
from minitri.check.profile import Profile
from minitri.check.unwritten import Unwritten
from minitri.check.variant import Variant
from minitri.driver.backend import simulator
from minitri.driver.device import Grid
from minitri.driver.launcher import Launcher, make_launcher
from minitri.driver.simulated import SimulatedDevice
from minitri.runtime.compiler import Request
from minitri.runtime.kernel import CompiledKernel
from minitri.sim import SimulationError

IGNORABLE = ("overflow", "race", "unwritten", "view")
"""The faults after which a kernel can go on."""


class Checker:
    """What has been found so far. The program may catch a `Finding`, but it stays listed here."""

    def __init__(self, device: SimulatedDevice, profiles: bool, ignored: Collection[str]) -> None:
        self.launches = 0
        self.findings: list[Finding] = []
        self.profiles: dict[CompiledKernel, Profile] = {}
        self.unwritten = Unwritten()
        self._device = device
        self._wants_profiles = profiles
        self._ignored = ignored
        self._checked: dict[tuple[CompiledKernel, tuple[str, ...]], tuple[Variant, Launcher]] = {}
        self._profiled: dict[CompiledKernel, Launcher] = {}
        self._lock = threading.RLock()

    def launcher(self, kernel: CompiledKernel) -> Launcher:
        return functools.partial(self._launch, kernel)

    def _launch(
        self, kernel: CompiledKernel, grid: Grid, stream: int, values: Sequence[Any], arrays: Sequence[Any]
    ) -> None:
        launch = grid, stream, values, arrays
        try:
            with self._lock:
                self.launches += 1
                # A profile is of the kernel as it is really compiled, so it takes a second run, from the same start.
                with self._undone() if self._wants_profiles else contextlib.nullcontext():
                    self._check(kernel, kernel.request.assuming_only(kernel.program.sensitive), launch)
                if self._wants_profiles:
                    self._profile(kernel, launch)
        except Finding as finding:
            self.findings.append(finding)
            raise finding.with_traceback(None) from None  # the simulator's frames say nothing to the user

    def _check(self, kernel: CompiledKernel, request: Request, launch: tuple[Any, ...]) -> None:
        key = kernel, request.options.disabled
        if key not in self._checked:
            variant = Variant(request, kernel.program)

            def inspect(grid: Grid, arrays: Sequence[Any]) -> Inspector:
                return Inspector(variant, self._device.memory, grid, arrays, self.unwritten, self._ignored)

            races = "race" not in self._ignored
            start = self._device.starter(variant.program, inspect, block_races=races, grid_races=races)
            self._checked[key] = variant, make_launcher(self._device, variant.program, start)
        variant, launcher = self._checked[key]
        with _as_finding(variant):
            broken = launcher(*launch)
        if broken:
            fallback = kernel.without(broken) if variant.program is kernel.program else kernel
            self._check(fallback, attrs.evolve(request, options=request.options.without(broken)), launch)

    def _profile(self, kernel: CompiledKernel, launch: tuple[Any, ...]) -> None:
        def count(grid: Grid, arrays: Sequence[Any]) -> Profile:
            profile = self.profiles.setdefault(kernel, Profile(kernel.name))
            profile.launches += 1
            return profile

        if kernel not in self._profiled:
            start = self._device.starter(kernel.program, count, block_races=False, grid_races=False)
            self._profiled[kernel] = make_launcher(self._device, kernel.program, start)
        if broken := self._profiled[kernel](*launch):
            self._profile(kernel.without(broken), launch)

    @contextlib.contextmanager
    def _undone(self) -> Iterator[None]:
        """What kernels write in here is forgotten. So is what they print, unless one of them faults."""
        printed = io.StringIO()
        try:
            with self._device.memory.undoing(), contextlib.redirect_stdout(printed):
                yield
        except Finding:
            print(printed.getvalue(), end="")
            raise


@contextlib.contextmanager
def _as_finding(variant: Variant) -> Iterator[None]:
    """The simulator finds deadlocks and failed assertions by itself."""
    try:
        yield
    except SimulationError as error:
        if error.place is None or error.kind in ("syntax", "unsupported", "launch"):
            raise
        instruction = variant.instruction(error.place)
        site = instruction.site
        reason = error.reason
        if error.kind == "deadlock":
            reason = "this program waits for ever, since no program that is running can change what it waits for"
        elif error.kind == "residency":
            reason = reason.partition(":\n")[0].replace("block", "program")
        element = instruction.element(error.thread or 0, 0)
        step = Step(site.location, error.block, element, variant.names(site.origins) or error.allocation or "")
        other = Step(variant.instruction(error.other).site.location) if error.other else None
        raise Finding(error.kind, reason, step, "The other access", other) from None


@contextlib.contextmanager
def checking(profile: bool = False, ignore: Collection[str] = ()) -> Iterator[Checker]:
    """Check every launch in the `with` block. One that faults raises a `Finding`."""
    if unknown := set(ignore) - set(IGNORABLE):
        raise ValueError(f"{min(unknown)!r} cannot be ignored; choose from {', '.join(IGNORABLE)}")
    device = simulator()
    assert isinstance(device, SimulatedDevice)
    checker = Checker(device, profile, ignore)
    before = (CompiledKernel.stand_in, device.on_allocate)
    with contextlib.ExitStack() as stack:
        stack.enter_context(settings.override(backend="sim"))  # which also makes warm launches ask for launchers again
        CompiledKernel.stand_in = checker.launcher
        if "unwritten" not in ignore:
            device.on_allocate = checker.unwritten.add_array
            stack.enter_context(checker.unwritten.watching_numpy())
            stack.enter_context(checker.unwritten.watching_torch())
        try:
            yield checker
        finally:
            CompiledKernel.stand_in, device.on_allocate = before
