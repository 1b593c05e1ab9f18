"""Makes the simulator's warps drift apart, as a GPU's do, so that a missing barrier in global memory shows."""

from unittest import mock

import numpy as np

from minitri.sim.lanes import WARP, pack
from minitri.sim.scheduler import Scheduler


def lagging(warps):
    """Within this context, the warps of each block that the bit mask names run only when no other can."""

    class Drifting(Scheduler):
        def __init__(self, machine):
            super().__init__(machine)
            self.slow = pack(warps >> np.arange(machine.width) % machine.block_lanes // WARP & 1 == 1)
            self.parked, self.is_catching_up = {}, False

        def _run_group(self, index, bits, stop):
            if bits & self.slow and not self.is_catching_up and self._instructions[index].together <= WARP:
                self.parked[index] = self.parked.get(index, 0) | bits & self.slow
                bits &= ~self.slow
            if bits:
                super()._run_group(index, bits, stop)
            if not self._ready:
                self._ready, self.parked, self.is_catching_up = self.parked, {}, bool(self.parked)

    return mock.patch("minitri.sim.kernel.Scheduler", Drifting)
