"""What a kernel can ask of the GPU and of its own launch."""

from __future__ import annotations

from minitri.errors import CompilationError
from minitri.lang.semantics.context import builtin, current
from minitri.lang.semantics.dtypes import int32, int64
from minitri.lang.semantics.tensor import emit, emit_op, tensor
from minitri.target import TARGETS, Feature


@builtin
def num_warps() -> int:
    """The launch's `num_warps`, as a constant.

    Example::

        WARPS: tl.constexpr = tl.extra.cuda.num_warps()
    """
    return current().options.num_warps


@builtin
def num_threads() -> int:
    """32 * num_warps, as a constant.

    Example::

        one_each = tl.arange(0, tl.extra.cuda.num_threads())
    """
    return 32 * current().options.num_warps


@builtin
def smid() -> tensor:
    """The number of the multiprocessor that runs this program.

    Example::

        place = tl.extra.cuda.smid()  # int32
    """
    return emit("asm", int32, (), text="mov.u32 $0, %smid;", constraints="=r", pack=1, pure=True)


@builtin
def globaltimer() -> tensor:
    """The GPU's clock, in nanoseconds.

    Example::

        start = tl.extra.cuda.globaltimer()  # int64
    """
    return emit("asm", int64, (), text="mov.u64 $0, %globaltimer;", constraints="=l", pack=1, pure=False)


def _grid_dependency(action: str) -> None:
    target = current().options.target
    if not TARGETS[target].has(Feature.PDL):
        raise CompilationError(f"dependent launches need sm_90 or later, and the target is {target}")
    emit_op("asm", [], (), text=f"griddepcontrol.{action};", constraints="", pack=1, pure=False)


@builtin
def gdc_wait() -> None:
    """Under `launch_pdl`, wait until the kernel before this one has finished and its writes are visible.

    Example::

        tl.extra.cuda.gdc_wait()
        fresh = tl.load(x_ptr + at)
    """
    _grid_dependency("wait")


@builtin
def gdc_launch_dependents() -> None:
    """Let the next kernel, if it has `launch_pdl`, start before this one ends.

    Example::

        tl.extra.cuda.gdc_launch_dependents()
    """
    _grid_dependency("launch_dependents")
