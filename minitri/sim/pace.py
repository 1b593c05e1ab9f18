"""Chooses, by a seed, which warps and blocks fall behind.

Only memory can show that one warp is ahead of another, so a warp is held up only where it is about to access it.
Threads that run apart cost more than threads in step. So ordinary accesses are held up now and then, with long rests
between. Atomic and volatile ones, whose order a right kernel can observe, may be held up every time.
"""

import numpy as np

from minitri.sim.lanes import WARP, pack
from minitri.sim.program import Instruction
from minitri.sim.types import Array

_DELAYS = range(8, 256)
"""A delay lasts while the other threads execute this many instructions, or until they can go no further."""
_REST = 8
"""A rest is this many times as long as the delay before it."""


class Pace:
    def __init__(self, generator: np.random.Generator, blocks: int, block_warps: int) -> None:
        self._generator = generator
        self._blocks = blocks
        self._block_warps = block_warps
        self._rested = 0  # the time, in instructions executed, from which an ordinary access may be held up again

    def laggards(self, instruction: Instruction, now: int) -> int:
        """The lanes that should be held up if they stand at this access."""
        if not instruction.is_strong and now < self._rested:
            return 0
        draw = self._generator.random
        manner = draw()
        if manner < 0.3:
            return 0
        if manner < 0.5:
            shape = self._blocks, 1  # whole blocks
        elif manner < 0.7 and not instruction.is_strong:
            shape = 1, self._block_warps  # the same warps of every block
        else:
            shape = self._blocks, self._block_warps
        late = np.broadcast_to(draw(shape) < 0.4, (self._blocks, self._block_warps))
        return pack(late.repeat(WARP))

    def delay(self, now: int) -> int:
        """The length of a delay that starts now."""
        length = int(self._generator.integers(_DELAYS.start, _DELAYS.stop))
        self._rested = now + _REST * length
        return length

    def order(self, lanes: Array) -> Array:
        """An order for the lanes of one atomic instruction, which keeps each block's together."""
        blocks = self._generator.permutation(self._blocks)[lanes // (self._block_warps * WARP)]
        return np.lexsort((self._generator.random(len(lanes)), blocks))
