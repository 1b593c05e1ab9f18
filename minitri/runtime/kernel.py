"""A compiled kernel: what a launch returns, and what does the launching."""

from __future__ import annotations

import contextlib
import functools
import inspect
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import MethodType, SimpleNamespace
from typing import Any, ClassVar, NamedTuple

import attrs

from minitri import extensions, knobs, settings
from minitri.driver import ptxas
from minitri.driver.backend import current_device
from minitri.driver.device import Device, Grid, Loaded
from minitri.driver.launcher import Launcher, make_launcher
from minitri.errors import NoSuchStage, OutOfResources, PTXASError
from minitri.ir.launch import TMA
from minitri.ir.remarks import Remark
from minitri.ir.schedule import Schedule
from minitri.lang.semantics.arguments import Constant
from minitri.runtime import compiler
from minitri.runtime.compiler import Request
from minitri.runtime.dispatch import Dispatcher
from minitri.runtime.lowering import Lowered, launch_comment
from minitri.runtime.opaque import opaque
from minitri.runtime.relaunch import is_ignored, rebind
from minitri.runtime.repeats import remembering
from minitri.runtime.source import ASTSource, GPUTarget
from minitri.runtime.specialise import Binding, KernelParam, family_key
from minitri.target import TARGETS, Feature


class KernelMetadata(NamedTuple):
    name: str
    hash: str
    target: GPUTarget
    arch: str
    shared: int
    threads: int  # more than 32 * num_warps where the compiler adds warps of its own
    num_warps: int
    num_stages: int
    maxnreg: int | None
    debug: bool
    enable_fp_fusion: bool
    launch_cooperative_grid: bool
    launch_pdl: bool
    num_ctas: int = 1
    cluster_dims: Grid = (1, 1, 1)


class _Stages(Mapping[str, Any]):
    """A kernel's `asm`. ptxas runs only when the cubin is asked for.

    As in Triton, "sass" can be asked for but is not listed, so going through the stages needs no disassembler.
    """

    def __init__(self, kernel: CompiledKernel) -> None:
        self._kernel = kernel
        ptx = kernel.program.ptx + launch_comment(kernel.lowered.gpu_ir)
        self._texts = {"ttir": kernel.lowered.tile_ir, "ttgir": kernel.lowered.gpu_ir, "ptx": ptx}

    def __getitem__(self, stage: str) -> Any:
        kernel = self._kernel
        if stage in ("cubin", "sass"):
            return kernel.assembly.cubin if stage == "cubin" else kernel.sass
        if stage not in self._texts:
            reason = "minitri writes PTX without LLVM" if stage == "llir" else "minitri has no such stage"
            raise NoSuchStage(f"there is no asm[{stage!r}]: {reason}. Choose from {', '.join(self)} and sass.")
        return self._texts[stage]

    def __contains__(self, stage: object) -> bool:
        return stage in list(self)

    def __iter__(self) -> Iterator[str]:
        return iter((*self._texts, "cubin"))

    def __len__(self) -> int:
        return len(self._texts) + 1


class CompiledKernel:
    """It belongs to no device: it is loaded on each when first launched there."""

    stand_in: ClassVar[Callable[[CompiledKernel], Launcher] | None] = None
    """While a checker or a tuner runs, gives the launcher to use in place of a kernel's own."""

    def __init__(self, request: Request, lowered: Lowered) -> None:
        join_any_check()
        self.request = request
        self.lowered = lowered
        self.program = attrs.evolve(lowered.program, shared=max(lowered.program.shared, request.options.least_shared))
        self.name = self.program.name
        self.hash = request.key
        unused = list(request.options.ignored)
        ignored = (Remark("options", False, f"{option} has no effect", None, code="no-effect") for option in unused)
        self.remarks = [*ignored, *lowered.remarks]
        if request.options.is_tuned:
            message = f"a tuner chose {request.options.schedule}"
            self.remarks.insert(0, Remark("options", True, message, None, code="tuned"))
        build = request.options.build
        self.metadata = KernelMetadata(
            self.name, self.hash, GPUTarget("cuda", TARGETS[build.target].capability, 32), build.target,
            self.program.shared, self.program.threads, build.num_warps, build.num_stages, build.maxnreg, build.debug,
            build.fp_fusion, build.cooperative, build.pdl, self.program.spread, (self.program.spread, 1, 1),
        )  # fmt: skip
        self.packed_metadata = build.num_warps, self.program.spread, self.program.shared
        self._assemblies: dict[str, ptxas.Assembly | None] = {}
        self._loaded: dict[Device, tuple[Loaded, Launcher]] = {}
        self._untried: dict[Device, Launcher] = {}
        self._variants: dict[str, CompiledKernel] = {}

    def __repr__(self) -> str:
        return f"<compiled kernel {self.name} for {self.program.target}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledKernel, (self.request, self.lowered)

    # What there is to read

    @property
    def asm(self) -> Mapping[str, Any]:
        """The kernel at each stage: "ttir" (tile IR), "ttgir" (GPU IR), "ptx", "cubin" and "sass"."""
        return _Stages(self)

    @functools.cached_property
    def sass(self) -> str:
        return extensions.sass_text(self.name, self.assembly.cubin)

    @property
    def schedule(self) -> Schedule:
        """How it runs. Give this, changed or not, to a launch as `schedule=`."""
        return self.lowered.schedule

    def explain(self) -> extensions.Explanation:
        """What the compiler did to this kernel, and why."""
        return extensions.explain_compiled(self)

    @functools.cached_property
    def src(self) -> ASTSource:
        return ASTSource.of(self.request.function, self.request.arguments)

    def assemble(self, gpu: str) -> ptxas.Assembly | None:
        if self._assemblies.get(gpu) is None:  # a ptxas that was missing may have been installed since
            self._assemblies[gpu] = compiler.assemble(self.program.ptx, gpu, self.request.options.ptxas)
        return self._assemblies[gpu]

    @property
    def assembly(self) -> ptxas.Assembly:
        """The machine code for the kernel's target, with ptxas's log."""
        assembly = self.assemble(self.program.target)
        if assembly is None:
            raise PTXASError(f"there is no ptxas to assemble {self.name}. {ptxas.INSTALL}")
        return assembly

    def _resources(self) -> Loaded | ptxas.Assembly:
        on_gpus = (loaded for device, (loaded, _) in self._loaded.items() if not device.is_simulated)
        return next(on_gpus, None) or self.assembly

    @property
    def num_warps(self) -> int:
        """The warps in a block, with any that the compiler added. Inductor's C++ launches this many."""
        return self.program.threads // 32

    @property
    def n_regs(self) -> int:
        return self._resources().registers

    @property
    def n_spills(self) -> int:
        """Words of local memory for each thread, as Triton counts."""
        return self._resources().local_bytes // 4

    # Launching

    def load(self, device: Device) -> tuple[Loaded, Launcher]:
        if device not in self._loaded:
            knobs.call(knobs.runtime.kernel_load_start_hook, None, None, self.name, {}, self.hash)
            loaded = device.load(self.program, self.assemble)
            described: tuple[Any, ...] = loaded.module, loaded.handle, self.name, {}, self.hash
            knobs.call(knobs.runtime.kernel_load_end_hook, *described)
            weakref.finalize(self, lambda: knobs.call(knobs.runtime.kernel_unload_hook, *described)).atexit = False
            self._loaded.setdefault(device, (loaded, make_launcher(device, self.program, loaded.start)))
        if CompiledKernel.stand_in is not None:
            return self._loaded[device][0], CompiledKernel.stand_in(self)
        return self._loaded[device]

    def launcher(self, device: Device) -> Launcher:
        """A kernel whose assumptions have not held yet is not worth assembling, so that waits until they do."""
        assumes = self.program.requires or self.program.disjoint or self.program.small
        if not assumes or device in self._loaded or CompiledKernel.stand_in is not None:
            return self.load(device)[1]
        if device not in self._untried:
            self._untried[device] = self.own_launcher(device)
        return self._untried[device]

    def own_launcher(self, device: Device) -> Launcher:
        """Starts this kernel's code, whatever stands in for it, and loads it at the first launch that gets that far."""
        return make_launcher(device, self.program, lambda *arguments: self.load(device)[0].start(*arguments))

    def launch(
        self, device: Device, grid: Grid, stream: int, values: Sequence[Any], arrays: Sequence[Any]
    ) -> CompiledKernel:
        """Gives the kernel that ran: this one, or where one of its assumptions fails, a variant without it."""
        broken = self.launcher(device)(grid, stream, values, arrays)
        return self.without(broken).launch(device, grid, stream, values, arrays) if broken else self

    def without(self, switch: str) -> CompiledKernel:
        if switch not in self._variants:
            if switch == TMA and switch in self.request.options.disabled:  # the source itself asks for it
                causes = "is of an empty array, or divides by zero"
                if not TARGETS[self.program.target].has(Feature.OVERSTATED_MAPS):
                    causes += ", or reaches past its array, or has a stride that is no multiple of the next axis's"
                    causes += " or does not clear it"
                raise ValueError(f"a tensor descriptor of {self.name} {causes}")
            assert switch not in self.request.options.disabled, f"{switch} is off, yet made an assumption"
            # This kernel serves launches that differ in its insensitive divisors, and so must its variant.
            request = self.request.assuming_only(self.program.sensitive)
            request = attrs.evolve(request, options=request.options.without(switch))
            vars(request)["forced"] = self.lowered.forced  # which saves looking it up
            self._variants[switch] = find_kernel(request)
        return self._variants[switch]

    def serves(self, request: Request) -> bool:
        """For a request of the same family: whether it agrees on every divisor that was of use."""
        return all(request.divisors[at] == self.request.divisors[at] for at in self.program.sensitive)

    def launch_metadata(self, grid: Any, stream: int, *arguments: Any) -> Any:
        """What launch hooks are given: an object whose `get` makes a dictionary."""
        if not knobs.is_set(knobs.runtime.launch_enter_hook) and not knobs.is_set(knobs.runtime.launch_exit_hook):
            return None
        data = {"name": self.name, "function": self.function, "stream": stream}
        describe = getattr(self.request.function, "launch_metadata", None)
        named = dict(zip(self.request.arguments, arguments, strict=False))
        return SimpleNamespace(data=data, get=lambda: data | (describe(grid, self.metadata, named) if describe else {}))

    # Launching a kernel that is already chosen, as libraries and Inductor do

    @opaque
    def __getitem__(self, grid: Any) -> Callable[..., CompiledKernel]:
        """`kernel[grid](*arguments, stream=None)`. The `constexpr` arguments are passed too, and ignored."""
        return MethodType(self._dispatcher.enter, grid)

    @functools.cached_property
    def _dispatcher(self) -> Dispatcher:
        compiled = self.request.arguments
        plain = inspect.Parameter.POSITIONAL_OR_KEYWORD
        constants = {name for name, argument in compiled.items() if isinstance(argument, Constant)}
        # Callers may leave out the constants at the end.
        needed = max((at + 1 for at, name in enumerate(compiled) if name not in constants), default=0)
        defaults = [inspect.Parameter.empty if at < needed else None for at in range(len(compiled))]
        parameters = [inspect.Parameter(name, plain, default=x) for name, x in zip(compiled, defaults, strict=True)]
        return Dispatcher(self.name, parameters, self._ignored, self._refit)

    @functools.cached_property
    def _params(self) -> list[KernelParam]:
        """How each argument is declared. A name that the function lacks went to its `**META`, and so is a constant."""
        declared = {param.name: param for param in getattr(self.request.function, "params", ())}
        return [
            declared.get(name) or KernelParam(at, name, is_constexpr=isinstance(argument, Constant))
            for at, (name, argument) in enumerate(self.request.arguments.items())
        ]

    @property
    def _ignored(self) -> set[str]:
        return {param.name for param in self._params if is_ignored(param, self.request.arguments[param.name])}

    def _refit(self, binding: Binding, values: Sequence[Any], options: Mapping[str, Any]) -> CompiledKernel:
        if options:
            raise TypeError(f"{self.name} is already compiled, and cannot take the option {min(options)!r}")
        for param, value in zip(self._params, values, strict=True):
            binding.arguments[param.name] = rebind(binding, param, self.request.arguments[param.name], value)
        request = attrs.evolve(self.request, arguments=binding.arguments)
        pairs = zip(binding.arguments.values(), self.request.arguments.values(), strict=True)
        if any(now is not then and family_key(now) != family_key(then) for now, then in pairs):
            return find_kernel(attrs.evolve(request, translations={}))
        return self if self.serves(request) else find_kernel(request)

    @property
    def function(self) -> int:
        """The driver's handle, on the current device."""
        return self.load(current_device())[0].handle

    @property
    def module(self) -> int:
        """The driver's handle of the module, on the current device. A library's variables are found through it."""
        return self.load(current_device())[0].module

    def _init_handles(self) -> None:
        self.load(current_device())

    @property
    def run(self) -> Callable[..., None]:
        """Triton's low-level launch. A property, since Inductor puts None under this name when it pickles a kernel."""
        return self._run

    @functools.cached_property
    def _run(self) -> Callable[..., None]:
        exits = {"ready": self._dispatcher.by_handle, "without": self.without, "slowly": self._run_slowly}
        return extensions.write_run(self.name, self.request.arguments, self._ignored, self.program.sensitive, **exits)

    def _run_slowly(self, grid: Any, stream: int, function: int, arguments: Sequence[Any]) -> None:
        ran = self._dispatcher.enter(grid, *arguments, stream=stream)
        device = current_device()
        is_mine = ran.request.family[2:] == self.request.family[2:]  # no argument was of another type
        can_be_direct = is_mine and not device.is_simulated and CompiledKernel.stand_in is None
        if can_be_direct and device in self._loaded and not self.launch_metadata(grid, stream):
            loaded, launcher = self._loaded[device]
            known = self._dispatcher.by_handle.get(loaded.handle)
            launcher = known[2] if known else remembering(launcher, self.lowered.tile_ir)
            dtypes = tuple(getattr(argument, "dtype", None) for argument in arguments)
            self._dispatcher.by_handle[loaded.handle] = device, device.ordinal, launcher, dtypes


@contextlib.contextmanager
def standing_in(launcher_for: Callable[[CompiledKernel], Launcher]) -> Iterator[None]:
    """Have every launch in the `with` block go through another launcher than its kernel's own."""
    before = CompiledKernel.stand_in
    CompiledKernel.stand_in = launcher_for
    settings.announce_change()  # so that warm launches ask for their launchers again
    try:
        yield
    finally:
        CompiledKernel.stand_in = before
        settings.announce_change()


def join_any_check() -> None:
    """A process that `minitri check` has started, through however many others, is checked from its first kernel on."""
    if CompiledKernel.stand_in is None and settings.check_folder():
        extensions.join_check()


def find_kernel(request: Request, make: Callable[[Request], bytes] = compiler.lower_here) -> CompiledKernel:
    """The kernel for a request. Each function keeps its own kernels, so that they are dropped together."""
    family: list[CompiledKernel] = vars(request.function).setdefault("compiled", {}).setdefault(request.family, [])
    for kernel in family:
        if kernel.serves(request):
            return kernel
    if knobs.is_set(knobs.runtime.jit_cache_hook):
        extensions.compile_hooks.before_compiling(request)
    try:
        lowered = compiler.compile_request(request, make)
    except OutOfResources:
        if not request.options.is_tuned:
            raise
        # The file may be from another version of the compiler, or this may be a variant that needs more memory.
        return find_kernel(request.scheduled(None), make)
    family.append(CompiledKernel(request, lowered))
    if knobs.is_set(knobs.runtime.jit_post_compile_hook):
        extensions.compile_hooks.after_compiling(request)
    return next(each for each in family if each.serves(request))  # another thread may have been quicker
