"""What `kernel.explain(...)` gives."""

from __future__ import annotations

import functools
import html
import os
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import attrs

from minitri.cost import Estimate
from minitri.driver.device import Grid
from minitri.driver.operands import Operand
from minitri.errors import PTXASError
from minitri.explain import sass
from minitri.explain.arrays import arrays_of
from minitri.explain.calls import call_of
from minitri.explain.faults import faults_of
from minitri.explain.footprints import Footprints, footprints_of
from minitri.explain.page import render_page
from minitri.explain.resources import Resources, measure
from minitri.explain.speed.advice import Adviser, spill_findings
from minitri.explain.speed.launches import Occasion, broken_assumption, compiling_for, gpu_for, gpu_named
from minitri.explain.speed.ranking import Ranking, ranking_autotuners
from minitri.explain.speed.report import Speed
from minitri.explain.summary import SECTIONS, Finding, summarise, with_values
from minitri.explain.trace import Step, Trace
from minitri.explain.variants import OF_THE_GRID, brief, switches_off
from minitri.ir.schedule import Schedule
from minitri.lang.semantics.arguments import Constant
from minitri.passes import Remark
from minitri.runtime import compiler
from minitri.runtime.compiler import Request
from minitri.runtime.jit import KernelInterface, innermost
from minitri.runtime.kernel import CompiledKernel
from minitri.runtime.lowering import launch_comment
from minitri.runtime.tensors import MockTensor
from minitri.runtime.tracebacks import brief_in_notebooks
from minitri.target.gpus import Gpu


class Explanation:
    """One compilation of one kernel, laid open. Print it, show it in a notebook, or `save` it as a page.

    `values` has a number or an array for each of the IR's parameters, where a launch gave them.
    """

    def __init__(
        self, request: Request, values: Sequence[Any] = (), grid: Grid | None = None, gpu: Gpu | None = None
    ) -> None:
        self.name: str = request.function.__name__
        self.grid = grid
        self.notes = list[str]()
        self.ranking: Ranking | None = None  # of the configurations, if an autotuner chose this one
        self.trace = Trace(request)
        numbers = [value.address if isinstance(value, Operand) else value for value in values]
        while grid and self.trace.finished and (broken := broken_assumption(self.trace.finished, values, grid)):
            if broken[0] not in OF_THE_GRID:
                self.notes.append(f"This launch runs a variant with `{broken[0]}` switched off, because {broken[1]}.")
            request = attrs.evolve(request, options=request.options.without(broken[0]))
            self.trace = Trace(request)
        self.request = request
        self.numbers = numbers
        self.launch_error: Exception | None = None  # what the launch raised, where one was watched
        finished = self.trace.finished
        self.arrays = arrays_of(values, finished.launch.written or ()) if finished and grid else {}
        self._occasion = finished and Occasion.of(finished, values, grid, gpu_for(finished.target, gpu))
        built = self.trace.steps[0].kernel
        parameters = zip(built.parameters if built else (), values, strict=False)
        self._integers = {parameter.name: value for parameter, value in parameters if type(value) is int}

    @functools.cached_property
    def passes(self) -> list[Step]:
        """Each step in order: the front end, the passes, and the writing of PTX."""

        def told(remark: Remark) -> Remark:
            return with_values(remark, self._integers)

        return [attrs.evolve(step, remarks=tuple(map(told, step.remarks))) for step in self.trace.steps]

    def __getitem__(self, name: str) -> Step:
        """The first run of the pass with this name."""
        for step in self.passes:
            if step.name == name:
                return step
        raise KeyError(f"no pass {name!r} ran; those that did are {', '.join(step.name for step in self.passes)}")

    @property
    def remarks(self) -> list[Remark]:
        return [remark for step in self.passes for remark in step.remarks]

    @functools.cached_property
    def footprints(self) -> Footprints | None:
        """What the programs touch, if the grid and the arrays are known."""
        kernel = self.trace.after("offsets")  # its blocks are legal, and its integers as wide as they will be
        return (
            footprints_of(kernel, self.numbers, self.grid, self.arrays)
            if kernel and self.grid and self.arrays
            else None
        )

    @functools.cached_property
    def findings(self) -> list[Finding]:
        """The summary: any faults, and one finding for each access, dot and loop, and for whatever else costs time."""
        findings = summarise(self.trace, self.remarks)
        if self._occasion and self._estimate and self.resources:
            findings += spill_findings(self.resources.spilled, self._estimate)
            findings = Adviser(self.trace, self._report, self._occasion, self._estimate).weighed(findings)
        return faults_of(self.trace, self.launch_error, self.footprints) + findings

    @functools.cached_property
    def _estimate(self) -> Estimate | None:
        """With no launch, it is for a grid that fills the GPU."""
        finished = self.trace.finished
        return self._occasion.estimate(finished, self._report) if self._occasion and finished else None

    @property
    def _report(self) -> str | None:
        assembly, _ = self._assembled
        return assembly.log if assembly else None

    @functools.cached_property
    def speed(self) -> Speed | None:
        """How long the launch is expected to take, and why. It needs a kernel that compiled, and a grid."""
        if not (self._occasion and self._occasion.launch and self._estimate):
            return None
        return Speed.of(self.trace, self._estimate, self._occasion)

    @property
    def schedule(self) -> Schedule | None:
        """How the kernel runs, if it compiled."""
        return self.trace.finished.schedule if self.trace.finished else None

    @property
    def error(self) -> Exception | None:
        """What stopped the compilation, if anything did."""
        return self.trace.error

    @property
    def ptx(self) -> str:
        return self.trace.ptx and self.trace.ptx + launch_comment(self.passes[-1].ir)

    @functools.cached_property
    def _assembled(self) -> tuple[Any, str]:
        """The assembly, or else why there is none."""
        options = self.request.options
        try:
            assembly = self.trace.ptx and compiler.assemble(self.trace.ptx, options.build.target, options.ptxas)
        except PTXASError as error:
            return None, str(error)
        return assembly or None, "There is no ptxas." if self.trace.ptx else "There is no PTX."

    @functools.cached_property
    def resources(self) -> Resources | None:
        return measure(self.trace.finished, *self._assembled) if self.trace.finished else None

    @functools.cached_property
    def machine_code(self) -> sass.Listing:
        assembly, why_not = self._assembled
        return sass.disassemble(assembly.cubin) if assembly else sass.Listing((), why_not)

    @property
    def sass(self) -> str:
        """Empty where there is no ptxas or no nvdisasm."""
        return "\n".join(text for text, _ in self.machine_code.lines)

    @property
    def configuration(self) -> str:
        """The target, the options and the constants that tell this compilation from the function's others."""
        build = self.request.options.build
        disabled = switches_off(self.request)
        facts = [build.target, f"num_warps={build.num_warps}", f"num_stages={build.num_stages}"]
        facts += [f"{name}={brief(x.value)}" for name, x in self.request.arguments.items() if isinstance(x, Constant)]
        return ", ".join(facts + ([f"disable={disabled}"] if disabled else []))

    def html(self) -> str:
        """A page that needs no other file and no network."""
        return render_page([self])

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_text(self.html(), encoding="utf-8")

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and keys apart from the notebook's, and its script away from the notebook.
        style = "width: 100%; height: 720px; border: 1px solid #8884; border-radius: 8px"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(self.html())}"></iframe>'

    def __repr__(self) -> str:
        lines = [f"{self.name} ({self.configuration})", *_wrapped(self.notes, "  ")]
        if self.error:
            lines += ["", f"The compilation failed in `{self.passes[-1].name}`:", str(self.passes[-1].error)]
        for section, title in SECTIONS.items():
            found = [finding for finding in self.findings if finding.section == section]
            lines += ["", title] if found else []
            for finding in found:
                lines += _wrapped([f"{'+' if finding.is_good else '!'} {finding.place}: {finding.message}"], "  ", 2)
                lines += _wrapped(finding.details, "      ", 2)
                lines += _wrapped([f"Try: {finding.advice}"] if finding.advice else [], "      ", 2)
                lines += _wrapped([f"Estimate: {finding.verdict}"] if finding.verdict else [], "      ", 2)
        if self.resources:
            lines += ["", "Resources", *_wrapped(self.resources.sentences(), "  ", 2)]
        if self.schedule:
            lines += ["", "Schedule", *_wrapped([repr(self.schedule)], "  ", 2)]
        if self.speed:
            lines += ["", f"Speed, estimated for the {self.speed.gpu}", *_wrapped(self.speed.sentences(), "  ", 2)]
            lines += [f"    {row}" for row in self.speed.table()]
        if self.ranking:
            lines += ["", "The autotuner's configurations", textwrap.indent(repr(self.ranking), "  ")]
        return "\n".join(lines)


def _wrapped(paragraphs: Sequence[str], indent: str, hang: int = 0) -> list[str]:
    wrapper = textwrap.TextWrapper(110, indent, indent + " " * hang, break_long_words=False, break_on_hyphens=False)
    return [line for paragraph in paragraphs for line in wrapper.wrap(paragraph)]


@brief_in_notebooks
def explain_launch(kernel: KernelInterface[Any], *args: Any, grid: Any = None, **kwargs: Any) -> Explanation:
    """Explain what `kernel[grid](*args, **kwargs)` would run, without running it.

    `gpu` names the GPU to compile and estimate for, unless the kernel has a parameter of that name.
    """
    named = None if "gpu" in innermost(kernel).arg_names else kwargs.pop("gpu", None)
    gpu = None if named is None else gpu_named(named)
    rankings: list[Ranking | None] = []
    with compiling_for(gpu), ranking_autotuners(gpu, lambda name: True, lambda _, ranking: rankings.append(ranking)):
        call = call_of(kernel, [*map(MockTensor.wrap_dtype, args)], kwargs | {"grid": grid})
    if gpu and (target := call.request.options.build.target) != gpu.target.name:
        raise ValueError(f"the {gpu.name} has the target {gpu.target.name}, but this is compiled for {target}")
    explanation = Explanation(*call, gpu=gpu)
    explanation.ranking = next(iter(rankings), None)
    return explanation


def explain_compiled(kernel: CompiledKernel) -> Explanation:
    if not kernel.lowered.tile_ir:
        raise ValueError(f"{kernel.name} was read from a file of PTX, so no pass ran that could be explained")
    return Explanation(kernel.request)
