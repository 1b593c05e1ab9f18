"""Finds the elements of an output that nothing ever wrote.

Another launch, or the host, may yet fill what one launch leaves out. So an output with gaps is kept, and looked at
again when the test or the check ends.
"""

from __future__ import annotations

import attrs
import numpy as np

from minitri.check.arguments import Footprint
from minitri.check.findings import Finding, Step
from minitri.check.unwritten import Unwritten
from minitri.driver.device import Bytes, Extent
from minitri.driver.operands import extent_of
from minitri.errors import Location
from minitri.sim.types import Array

_MOST_FOR_A_STORE = 8
"""Keeping an output keeps its memory, and a loop may make a new workspace for each launch."""


@attrs.frozen(eq=False)
class Output:
    """An argument that a kernel has a store for."""

    footprint: Footprint
    data: Bytes  # from its lowest byte to its highest
    store: Location | None
    _storage: Extent | None = attrs.field(init=False)

    @_storage.default
    def _storage_now(self) -> Extent | None:
        return extent_of(self.footprint.owner)

    @property
    def key(self) -> tuple[object, ...]:
        return self.data.ctypes.data, self.footprint.shape, self.footprint.strides

    def gaps(self, unwritten: Unwritten) -> Array | None:
        """For each element, whether nothing has written it. None if all are written."""
        footprint = self.footprint
        has_moved = self._storage_now() != self._storage  # torch's `resize_` frees the old memory
        if has_moved or (blanks := unwritten.blanks(self.data)) is None:
            return None
        gaps = np.ndarray(footprint.shape, bool, blanks, footprint.address - footprint.low, footprint.strides)
        return gaps.copy() if gaps.any() else None

    def finding(self, gaps: Array) -> Finding:
        name = self.footprint.name
        count = int(np.count_nonzero(gaps))
        reason = f"nothing wrote {count:,} of the {gaps.size:,} elements of {self.footprint}: {_spell(name, gaps)}"
        return Finding("output", reason, Step(self.store, argument=name))


def _spell(name: str, gaps: Array) -> str:
    """Some elements, as an index if there is one for them."""
    if gaps.all():
        return "the whole array"
    index = []
    size = 1
    for axis, extent in enumerate(gaps.shape):
        taken = np.flatnonzero(gaps.any(axis=tuple(other for other in range(gaps.ndim) if other != axis)))
        step = int(np.gcd.reduce(np.diff(taken))) or 1
        size *= (taken[-1] - taken[0]) // step + 1
        whole = f"{taken[0]}:{taken[-1] + 1}{f':{step}' * (step > 1)}"
        index.append(":" if len(taken) == extent else str(taken[0]) if len(taken) == 1 else whole)
    box = f"`{name}[{', '.join(index)}]`"
    if size == np.count_nonzero(gaps):
        return box
    first = [list(map(int, np.unravel_index(at, gaps.shape))) for at in np.flatnonzero(gaps)[:3]]
    return f"{', '.join(map(str, first))}{' and others' * bool(np.count_nonzero(gaps) > 3)}, within {box}"


class Outputs:
    def __init__(self, unwritten: Unwritten) -> None:
        self._unwritten = unwritten
        self._unfinished: dict[tuple[object, ...], Output] = {}

    def add(self, output: Output) -> None:
        self._unfinished.pop(output.key, None)
        if output.gaps(self._unwritten) is None:
            return
        others = [each for each in self._unfinished.values() if each.store == output.store]
        if len(others) >= _MOST_FOR_A_STORE:
            finished = [each for each in others if each.gaps(self._unwritten) is None]
            del self._unfinished[(finished or others)[-1].key]
        self._unfinished[output.key] = output

    def settle(self) -> list[Finding]:
        """Report those that are still unfinished, and forget them all."""
        outputs = list(self._unfinished.values())
        self._unfinished.clear()
        return [each.finding(gaps) for each in outputs if (gaps := each.gaps(self._unwritten)) is not None]
