"""Explains the kernels that a program launches, as it runs."""

from __future__ import annotations

import contextlib
import math
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal

from minitri.cost import Unit
from minitri.driver.backend import current_device
from minitri.driver.operands import Operand
from minitri.explain.calls import Call, bound
from minitri.explain.explanation import Explanation
from minitri.explain.speed.launches import compiling_for, gpu_named
from minitri.explain.speed.ranking import Ranking, ranking_autotuners
from minitri.runtime.autotuner import DOES_NOT_FIT, trying
from minitri.runtime.compiler import Postponed
from minitri.runtime.jit import JITFunction
from minitri.runtime.kernel import find_kernel
from minitri.target.gpus import Gpu

Running = Literal["all", "small", "none"]
_ALIKE = 4  # launches are of one size if their programs and their bytes are within this factor
_LONGEST_SIMULATION = 60  # seconds
# What the simulator does in a second, roughly.
_WARP_INSTRUCTIONS = 1e6
_TENSOR_FLOPS = 5e8


@contextlib.contextmanager
def recording(
    wanted: Callable[[str], bool] = lambda name: True, gpu: str | None = None, run: Running = "all"
) -> Iterator[list[Explanation]]:
    """Gives a list, which gains an explanation at the first launch of each compiled kernel whose name is wanted.

    So does a launch that is much larger or smaller than those before it. A launch that fails is explained too, in
    place of an earlier one of that kernel that did not. The configurations that an autotuner only tries are ranked.

    `gpu` names the GPU to compile and estimate for. `run` says which launches are carried out, wanted or not: "small"
    leaves out any that would take the simulator more than about a minute.
    """
    if run not in ("all", "small", "none"):
        raise ValueError(f"`run` must be 'all', 'small' or 'none', not {run!r}")
    recorder = _Recorder(None if gpu is None else gpu_named(gpu), run, wanted)
    original = JITFunction.run

    def launch(self: JITFunction[Any], *args: Any, grid: Any = None, warmup: bool = False, **kwargs: Any) -> Any:
        def carry_out() -> Any:
            return original(self, *args, grid=grid, warmup=warmup, **kwargs)

        if self.module == "minitri.arrays.kernels":  # those are not the program's own
            return carry_out()
        may_skip = run == "none" or (run == "small" and current_device().is_simulated)
        if not (wanted(self.__name__) or may_skip):
            return carry_out()
        return recorder.watch(self, args, kwargs, grid, carry_out)

    JITFunction.run = launch  # type: ignore[method-assign]  # a launch takes the slow way when `run` is replaced
    try:
        with compiling_for(recorder.gpu), ranking_autotuners(recorder.gpu, wanted, recorder.rankings.__setitem__):
            yield recorder.explanations
    finally:
        JITFunction.run = original  # type: ignore[method-assign]


class _BySize:
    """Explanations by a kernel's key, and by the size of their launch."""

    def __init__(self) -> None:
        self.entries: dict[str, list[tuple[tuple[int, int], Explanation]]] = {}

    @staticmethod
    def _size(call: Call) -> tuple[int, int]:
        extents = [value.extent for value in call.values if isinstance(value, Operand) and value.extent]
        return max(math.prod(call.grid or ()), 1), max(sum(high - low for low, high in extents), 1 << 20)

    def find(self, key: str, call: Call) -> Explanation | None:
        own = self._size(call)
        for size, explanation in self.entries.get(key, ()):
            if all(max(pair) <= _ALIKE * min(pair) for pair in zip(size, own, strict=True)):
                return explanation
        return None

    def add(self, key: str, call: Call, explanation: Explanation) -> None:
        self.entries.setdefault(key, []).insert(0, (self._size(call), explanation))


class _Recorder:
    def __init__(self, gpu: Gpu | None, running: Running, wanted: Callable[[str], bool]) -> None:
        self.gpu = gpu
        self.running = running
        self.wanted = wanted  # any other kernel is explained only to decide whether to run it
        self.explanations: list[Explanation] = []
        self.rankings: dict[JITFunction[Any], Ranking | None] = {}  # of the autotuners that are now launching
        self.foreseen = _BySize()  # by the request
        self.listed = _BySize()  # by the kernel that ran, which may serve several requests or be a variant
        self.lock = threading.RLock()

    def watch(
        self, function: JITFunction[Any], args: Sequence[Any], kwargs: Mapping[str, Any], grid: Any, launch: Any
    ) -> Any:
        try:
            call = bound(function, args, kwargs, grid)
            key = call.request.key
        except Exception:  # bad arguments leave nothing to explain, and the launch says what is wrong
            return launch()
        fresh = None
        skips = False
        if not trying.get():
            with self.lock:
                known = self.foreseen.find(key, call)
                if known is None:  # before the launch, which may change the arrays
                    known = fresh = self._explained(function, call)
                    self.foreseen.add(key, call, fresh)
                skips = self._skips(known)
        try:
            compiled = find_kernel(known.request) if skips and known else launch()
        except Exception as error:
            # The autotuner expects some trials to fail.
            if not (trying.get() and isinstance(error, (*DOES_NOT_FIT, Postponed))):
                self._list(key, function, call, fresh, error)
            raise
        if not trying.get():
            self._list(compiled.hash, function, call, fresh, None)
        return compiled

    def _explained(self, function: JITFunction[Any], call: Call) -> Explanation:
        explanation = Explanation(*call, gpu=self.gpu)
        explanation.ranking = self.rankings.get(function)
        if self._skips(explanation):
            why = "" if self.running == "none" else ", since the simulator would take minutes"
            note = f"was not run{why}, and so its outputs were not written."
            explanation.notes.append(f"This launch {note}")
            if why:
                print(f"minitri: a launch of {explanation.name} {note} `--run all` runs it.", file=sys.stderr)
        return explanation

    def _skips(self, explanation: Explanation) -> bool:
        if self.running == "small" and current_device().is_simulated and explanation.speed:
            estimate = explanation.speed.estimate
            schedulers = 4 * explanation.speed.multiprocessors_used
            instructions = estimate.bounds.get(Unit.ISSUE, 0) * estimate.gpu.clock * schedulers
            return instructions / _WARP_INSTRUCTIONS + estimate.tensor_flops / _TENSOR_FLOPS > _LONGEST_SIMULATION
        return self.running == "none" and not explanation.error

    def _list(
        self, key: str, function: JITFunction[Any], call: Call, fresh: Explanation | None, error: Exception | None
    ) -> None:
        if not self.wanted(function.__name__):
            return
        with self.lock:
            known = self.listed.find(key, call)
            if known and (error is None or known.error or known.launch_error):
                known.ranking = known.ranking or self.rankings.get(function)
                return
            explanation = fresh or self._explained(function, call)
            explanation.launch_error = None if explanation.error else error
            self.listed.add(key, call, explanation)
            at = self.explanations.index(known) if known else len(self.explanations)
            self.explanations[at : at + 1] = [explanation]
