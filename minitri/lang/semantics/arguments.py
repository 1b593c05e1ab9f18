"""What the runtime tells the front end: how each argument is specialised, and the options of the launch."""

from __future__ import annotations

from typing import Any, TypeAlias

import attrs

from minitri.ir.launch import Window
from minitri.lang.semantics.dtypes import dtype

PRECISIONS = "tf32", "ieee", "tf32x3", "bf16x3", "bf16x6"
"""The ways to multiply fp32 blocks."""


@attrs.frozen
class Parameter:
    """A number or a pointer that is passed at launch. `divisor` divides it; a pointer's is in bytes."""

    type: dtype
    divisor: int = 1
    is_inferred: bool = False  # whether the type was taken from a value, and not stated by a signature or an annotation


@attrs.frozen
class Constant:
    """A value that is compiled in: a number, a string, None, a dtype, a function or a tuple of them."""

    value: Any
    is_inferred: bool = attrs.field(default=False, eq=False)  # whether only its value made it a constant


@attrs.frozen
class Descriptor:
    """A host `TensorDescriptor`. Its parameters are the base, then the shape, then the strides."""

    base: Parameter
    shape: tuple[Parameter | Constant, ...]
    strides: tuple[Parameter | Constant, ...]
    block_shape: tuple[int, ...]
    padding: str = "zero"
    tf32: bool = False  # whether loads round to tf32
    layout: Any = None  # of a block in shared memory, for a language that says so
    window: Window = ()  # for im2col, whose block is (pixels, channels)


Argument: TypeAlias = Parameter | Constant | Descriptor | tuple["Argument", ...]


OPTIONS_OF_THE_IR = "target", "num_warps", "num_stages", "fp_fusion", "maxnreg", "cooperative", "pdl"
"""Those that the passes need too, and so go into the kernel's `Options`."""


@attrs.frozen
class BuildOptions:
    target: str = "sm_90a"
    num_warps: int = 4
    num_stages: int = 3
    fp_fusion: bool = True
    maxnreg: int | None = None
    cooperative: bool = False
    pdl: bool = False
    num_ctas: int = 1  # the blocks of a program in Gluon. Elsewhere a hint, for a schedule that leaves that open
    debug: bool = False  # keep `assert` and `device_assert`
    sanitize_overflow: bool = True  # with `debug`, assert that narrow integer arithmetic does not wrap
    max_num_imprecise_acc: int | None = None  # for the fp8 dots that do not say
    dot_precision: str | None = None  # for the fp32 dots that give no `input_precision`
    allow_plain_globals: bool = False  # let kernels read globals that are not `constexpr`
    allow_breakpoints: bool = False  # let `breakpoint()` compile, to nothing
    name: str | None = None  # of the kernel, if not the function's
    libraries: tuple[str, ...] = ()  # the paths of those that `extern_elementwise` looks in
