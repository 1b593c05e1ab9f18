"""How a language that is built on Triton's takes part in building a kernel."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from minitri.errors import CompilationError
from minitri.ir import Kernel, Value
from minitri.lang.semantics import dtypes

if TYPE_CHECKING:
    from minitri.lang.semantics.arguments import BuildOptions, Descriptor
    from minitri.lang.semantics.descriptors import tensor_descriptor
    from minitri.lang.semantics.tensor import tensor


class Dialect:
    """Each kernel that is built has one of its own. This one is Triton's, and adds nothing."""

    def block_type(self, block: tensor) -> dtypes.block_type:
        return dtypes.block_type(block.dtype, block.shape)

    def starts_as(self, variable: Value, initial: Value) -> None:
        """A loop's body, which is about to be built, has a variable that comes in with this value."""

    def receive(self, descriptor: tensor_descriptor, argument: Descriptor) -> Any:
        """What the kernel sees of a descriptor that the host has made."""
        if argument.window:
            raise CompilationError("a descriptor for im2col needs a kernel that is marked `@gluon.jit`")
        return descriptor

    def finish(self, kernel: Kernel, options: BuildOptions) -> None:
        """The last changes to the kernel, once all its ops are there."""
