"""Gluon, as the walk sees it: the types that it shows, and the last steps that make its ops a kernel of the IR."""

from __future__ import annotations

from typing import Any

import attrs

from minitri.errors import CompilationError
from minitri.ir import Kernel
from minitri.lang.gluon.blocks import distributed_type
from minitri.lang.gluon.clusters import spread_over
from minitri.lang.gluon.in_flight import await_last_stores, await_leftovers, name_buffers_in_waits
from minitri.lang.gluon.roles import make_roles
from minitri.lang.gluon.scalars import take_blocks_apart
from minitri.lang.gluon.shared_layouts import NVMMASharedLayout
from minitri.lang.gluon.state import State
from minitri.lang.gluon.sums import type_sums
from minitri.lang.gluon.tma import count_stores, described, plan_tensor_maps
from minitri.lang.semantics.arguments import BuildOptions, Descriptor
from minitri.lang.semantics.descriptors import tensor_descriptor
from minitri.lang.semantics.tensor import tensor


class Gluon(State):
    def block_type(self, block: tensor) -> distributed_type:
        return distributed_type(block.dtype, block.shape, self.layouts[block.handle])

    def receive(self, descriptor: tensor_descriptor, argument: Descriptor) -> Any:
        layout = argument.layout or NVMMASharedLayout.get_default_for(descriptor.block_shape, descriptor.dtype)
        return described(descriptor, layout, argument.window)

    def finish(self, kernel: Kernel, options: BuildOptions) -> None:
        for dot in kernel.body.find("dot", "scaled_dot"):
            raise CompilationError("Gluon has no `dot`: use `mma_v2`, `warpgroup_mma` or `dot_fma`", dot.location)
        kernel.options = attrs.evolve(kernel.options, by_hand=True)
        for allocation, named in self.allocations.items():
            allocation.name = named.name
        take_blocks_apart(kernel)
        self.layouts.anchor(kernel)
        plan_tensor_maps(kernel, self.tensors)
        workers = [worker for call in self.specialisations for worker in call.workers]
        await_leftovers(kernel, workers)
        if options.num_ctas > 1:
            await_last_stores(kernel, workers)
            spread_over(kernel, options.num_ctas)
        count_stores(kernel)
        make_roles(kernel, self.specialisations)
        type_sums(kernel)
        name_buffers_in_waits(kernel)
