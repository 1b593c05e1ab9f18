"""The instrumented variant of a kernel, and the way back from its instructions to the source.

The variant keeps the passes that settle how wide each access is, since a wrong `tl.multiple_of` faults only at that
width. It drops those that move an access to another iteration, another warp, another block or the copy engine. So a
block is a program, and each access to global memory is made by the threads that hold its elements, when the source
says.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection

import attrs
import numpy as np

from minitri import settings
from minitri.analysis.access_cost import element_bytes
from minitri.analysis.aliasing import Aliasing
from minitri.analysis.cache import Analyses
from minitri.analysis.def_use import DefUse
from minitri.check.assertions import with_assertions
from minitri.check.blame import Blame
from minitri.check.overflow import Overflows
from minitri.check.probes import Probes, emit_probe
from minitri.check.promises import probe_conditions, probe_hints
from minitri.driver.dtypes import numpy_type
from minitri.driver.program import Program
from minitri.errors import Location
from minitri.ir import Builder, DType, Kernel, Op, rewrite
from minitri.ir.launch import INT32_OFFSETS, NOALIAS
from minitri.ir.layout import Layout, Shape, apply, replicated
from minitri.ir.ops import ACCESSES, data_of, is_volatile
from minitri.ir.scaling import spell_out
from minitri.lang.semantics.arguments import Constant
from minitri.passes import SWITCHES, Context, run_passes
from minitri.ptxgen import emit
from minitri.runtime.compiler import Request
from minitri.sim.errors import Place
from minitri.target import Feature

KEPT = frozenset(
    ("simplify", "licm", "induction", "cse", "dce", "signs", "coalesce", "ragged", "swizzle", "tensor-cores", "wgmma")
) | {NOALIAS, INT32_OFFSETS}
Origins = frozenset[int] | None
"""The positions of the parameters that a pointer may come from. None if it could point anywhere."""

_TAG = re.compile(r"/\* site (\d+): ([\d ]+) \*/")


@attrs.frozen
class Site:
    """An access to global memory. For one that the user wrote in PTX, only the line is known."""

    location: Location | None
    origins: Origins = None
    shape: Shape = ()
    layout: Layout | None = None
    element_bytes: int = 1
    is_heeded: bool = True  # whether the program uses what it reads
    origin: tuple[int, ...] = ()  # of its tile, if the user's block was split
    floats: np.dtype[np.generic] | None = None  # the type of what it writes, if that could be a NaN
    noun: str = ""  # what the source calls it, since an atomic may be an `ld` or an `st`


@attrs.frozen
class Instruction:
    """One of the instructions that a site becomes."""

    site: Site
    noun: str  # load, store or atomic
    reads: bool  # whether what was in memory matters to it
    held: tuple[int, ...] = ()  # the elements that it moves for thread 0

    def element(self, thread: int, address: int) -> tuple[int, ...]:
        """The index in the block of the element that this thread has at this address."""
        site = self.site
        if site.layout is None or not site.shape:
            return ()
        index = apply(site.layout.threads, thread) ^ self.held[address // site.element_bytes % len(self.held)]
        return tuple(map(int, np.add(np.unravel_index(index, site.shape), site.origin or 0)))


Tracer = Callable[[Kernel, Probes], Blame]


def _kept(kernel: Kernel) -> frozenset[str]:
    """Triton 3.6 adds no missing fence, so one is reported. Published kernels for Blackwell or a cluster lack them."""
    counts_on_fences = kernel.target.has(Feature.TCGEN05) or kernel.launch.spread > 1
    return KEPT | {"missing-fences"} if counts_on_fences else KEPT


class Variant:
    """A kernel that comes from a file of GPU IR or PTX is past instrumenting. It is checked as it is.

    A variant with a `tracer` is for running a launch again, to learn more of what the first run has noticed.
    """

    def __init__(
        self, request: Request, compiled: Program, ignored: Collection[str], tracer: Tracer | None = None
    ) -> None:
        self.program = compiled
        self.sites = list[Site]()
        self.probes = Probes()
        self.granule = 1  # divides the size and the address of every access
        self.sees_the_order = True  # whether the order of warps and programs could change what it does
        self.is_by_hand = False  # whether barriers between accesses to global memory are left to the author
        self.skips_promises = False  # whether there was no room to verify them
        self.stores: dict[int, Location | None] = {}  # for each parameter that it stores through, the last place
        self.addressing: dict[int, set[int]] = {}  # for each pointer parameter, those that its addresses are made from
        arguments = request.arguments.items()
        self.constants = {name: x.value for name, x in arguments if isinstance(x, Constant) and type(x.value) is int}
        if any(each.name == "coalesce" for each in request.passes):
            self._compile(request if "assert" in ignored else with_assertions(request), ignored, tracer)
        self._lines = self.program.ptx.split("\n")
        self._instructions: dict[Place, Instruction] = {}

    def _compile(self, request: Request, ignored: Collection[str], tracer: Tracer | None) -> None:
        kernel = request.build()
        spell_out(kernel.body)  # so that blame can follow a scale
        has_own_accesses = any("[" in op.attrs["text"] for op in kernel.body.find("asm"))
        self.sees_the_order = has_own_accesses or any("calls" in op.attrs for op in kernel.body.find("asm"))
        self.is_by_hand = kernel.options.by_hand
        self._note_arguments(kernel)
        context = Context(kernel, SWITCHES - _kept(kernel) | frozenset(request.options.disabled))
        if tracer is not None:
            tracer(kernel, self.probes).instrument()
        else:
            if "overflow" not in ignored:
                exact = {at for group in context.exceptions(INT32_OFFSETS) for at in group}
                Overflows(kernel, self.probes, exact).instrument()
            if "promise" not in ignored:
                probe_hints(kernel, self.probes)
        probe_conditions(kernel, self.probes, ignored)
        passes = request.passes
        cut = next((at + 1 for at, each in enumerate(passes) if each.name == "legalize"), 0)
        run_passes(context, passes[:cut], verify=settings.verify())
        self.probes.lower(kernel)
        run_passes(context, passes[cut:], verify=settings.verify())
        self._number_accesses(context.analyses)
        self.program = Program.of(context.kernel, emit(context.kernel))
        if not has_own_accesses:
            self.granule = min((site.element_bytes for site in self.sites), default=1)

    def _note_arguments(self, kernel: Kernel) -> None:
        def_use = DefUse(kernel)
        aliasing = Aliasing(def_use)
        for op in kernel.body.find(*ACCESSES):
            origins = aliasing.origins(op.pointer) or frozenset()
            inputs = {def_use.parameters[x] for x in def_use.slice([op.pointer]) if x in def_use.parameters}
            for origin in origins:
                self.addressing.setdefault(origin, set()).update(inputs)
                if op.name == "store" and len(origins) == 1:
                    self.stores[origin] = op.location

    def _number_accesses(self, analyses: Analyses) -> None:
        kernel = analyses.kernel
        for number, op in enumerate(analyses.find(*ACCESSES)):
            op.attrs["site"] = number
            pointer = op.pointer
            origins = analyses.aliasing.origins(pointer)
            layout = pointer.type.layout or replicated(kernel.warps)
            is_heeded = any(analyses.users[result] for result in op.results)
            block = pointer.type.shape, layout, element_bytes(op)
            element = data_of(op).type.element
            floats = numpy_type(element) if isinstance(element, DType) and element.is_float else None
            origin = op.attrs.get("origin", ())
            self.sites.append(Site(op.location, origins, *block, is_heeded, origin, floats, op.name))
            # Races are found in any order, so the order matters only to the accesses that are allowed to meet.
            tells = op.name == "atomic" and (is_heeded or op.attrs["kind"] in ("exch", "cas", "store"))
            self.sees_the_order |= tells or is_volatile(op)

        def announce(op: Op, builder: Builder) -> None:
            # A store is many instructions, perhaps of several tiles, and this shows which of them belong together.
            if op.name == "store" and not any(op.attrs.get("origin", ())):
                emit_probe(builder, op.attrs["site"])

        rewrite(kernel.body, announce)

    def names(self, origins: Origins) -> str:
        return " or ".join(self.program.parameter_names[origin] for origin in sorted(origins or ()))

    def instruction(self, place: Place) -> Instruction:
        if place not in self._instructions:
            self._instructions[place] = self._read(place)
        return self._instructions[place]

    def _read(self, place: Place) -> Instruction:
        if tag := _TAG.search(self._lines[place.line - 1]):
            site = self.sites[int(tag[1])]
            held = tuple(map(int, tag[2].split()))
        else:
            known = place.source_file and place.source_line
            location = Location(place.source_file or "", place.source_line or 0, function=self.program.name)
            site = Site(location if known else None)
            held = ()
        name, *words = next(word for word in place.text.split() if word[0] != "@").split(".")
        if name == "cp" and ".global.shared" in place.text:  # the destination comes first
            name = "red" if "reduce" in words else "st"
        noun = site.noun or {"atom": "atomic", "red": "atomic", "st": "store"}.get(name, "load")
        reads = name != "st" and (site.is_heeded or "exch" not in words)
        return Instruction(site, noun, reads, held)
