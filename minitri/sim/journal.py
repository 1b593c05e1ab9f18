"""Remembers what arrays held before they were written, so that a launch can be undone, or run again from its start."""

import contextlib
import threading
from collections.abc import Iterable, Iterator

import numpy as np

from minitri.sim.types import Array

_PAGE_BITS = 20
"""Arrays are saved a page at a time, so that a few stores to a huge one cost little."""

Pages = dict[tuple[int, int], tuple[Array, Array]]
"""By the identity of an array and the number of a page: that array, and what the page held."""


class Journal(threading.local):
    """Each thread has its own recordings, which may be nested. The arrays have one axis."""

    def __init__(self) -> None:
        self._recordings: list[Pages] = []

    @property
    def is_recording(self) -> bool:
        return bool(self._recordings)

    def keep(self, data: Array, start: int, stop: int) -> None:
        """These items are about to be written."""
        if self._recordings and start < stop:
            self._keep_pages(data, range(start >> _PAGE_BITS, (stop - 1 >> _PAGE_BITS) + 1))

    def keep_each(self, data: Array, starts: Array, size: int) -> None:
        """So many items are about to be written at each of these places."""
        if len(data) <= 1 << _PAGE_BITS:
            self.keep(data, 0, len(data))
        else:
            self._keep_pages(data, np.union1d(starts >> _PAGE_BITS, starts + size - 1 >> _PAGE_BITS).tolist())

    def _keep_pages(self, data: Array, numbers: Iterable[int]) -> None:
        for number in numbers if data.flags.writeable else ():
            for pages in self._recordings:
                if (id(data), number) not in pages:
                    pages[id(data), number] = data, _page(data, number).copy()

    @contextlib.contextmanager
    def recording(self) -> Iterator[Pages]:
        """Gives what `rewind` needs to take back the block's writes."""
        self._recordings.append({})
        try:
            yield self._recordings[-1]
        finally:
            self._recordings.pop()

    def rewind(self, pages: Pages) -> None:
        # Two arrays may be views of the same bytes, and the earlier copy is then the one to leave.
        for (_, number), (data, saved) in reversed(pages.items()):
            self._keep_pages(data, [number])
            _page(data, number)[:] = saved

    @contextlib.contextmanager
    def undoing(self) -> Iterator[None]:
        """Afterwards the arrays are as they were before."""
        pages: Pages = {}
        try:
            with self.recording() as pages:
                yield
        finally:
            self.rewind(pages)


def _page(data: Array, number: int) -> Array:
    return data[number << _PAGE_BITS : number + 1 << _PAGE_BITS]
