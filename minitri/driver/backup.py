"""Copies of arrays, with which the effects of a launch can be undone.

A copy is of bytes, so it needs nothing from the array's library. It is kept on the device where there is room to
spare, and else on the host.
"""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from minitri.driver.backend import current_stream
from minitri.driver.device import Device
from minitri.driver.operands import Operand, overlapping_groups
from minitri.errors import OutOfDeviceMemory, TritonError

# More than this would take seconds to move each time, and a container may have less memory than its machine shows.
_MOST_ON_HOST = 4 << 30


class NoBackup(TritonError):
    """An array that cannot be copied."""


class Copy(NamedTuple):
    operands: Sequence[Operand]  # the arrays that it holds
    restore: Callable[[], None]


def _spare_host_bytes() -> int:
    with contextlib.suppress(AttributeError, ValueError):  # not every system can say
        return min(os.sysconf("SC_AVPHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2, _MOST_ON_HOST)
    return _MOST_ON_HOST


class _Saver:
    def __init__(self, device: Device, cleanup: contextlib.ExitStack) -> None:
        self.device = device
        self.cleanup = cleanup
        self.device_room = device.free_bytes() / 2  # the launches need some too
        self.host_room = _spare_host_bytes()

    def take_host_room(self, name: str, nbytes: int) -> None:
        if nbytes > self.host_room:
            raise NoBackup(f"there is no room for a copy of the {nbytes:,} bytes of '{name}'")
        self.host_room -= nbytes

    def save_host_array(self, operand: Operand) -> Callable[[], None]:
        elements = operand.own_elements()
        self.take_host_room(operand.name, elements.nbytes)
        return functools.partial(np.copyto, elements, elements.copy())

    def save_device_bytes(self, name: str, address: int, nbytes: int) -> Callable[[], None]:
        device = self.device
        if nbytes <= self.device_room:
            with contextlib.suppress(OutOfDeviceMemory):
                spare = device.allocate(nbytes)
                self.cleanup.callback(device.free, spare)
                self.device_room -= nbytes
                device.copy(spare, address, nbytes, current_stream(device))
                return lambda: device.copy(address, spare, nbytes, current_stream(device))
        self.take_host_room(name, nbytes)
        data = np.empty(nbytes, np.uint8)
        device.download(address, data, current_stream(device))
        return lambda: device.upload(address, data, current_stream(device))


@contextlib.contextmanager
def backed_up(operands: Sequence[Operand], device: Device) -> Iterator[list[Copy]]:
    """Gives copies of the arrays, and restores them all however the block ends.

    It waits for the device at both ends, so the caller's other streams see nothing of what happens between.
    """
    for operand in operands:
        if operand.extent is None:
            raise NoBackup(f"the size of '{operand.name}' is not known")
    filled = [operand for operand in operands if operand.extent and operand.extent[0] < operand.extent[1]]
    device.synchronize()
    with contextlib.ExitStack() as cleanup:
        saver = _Saver(device, cleanup)
        copies = [Copy([operand], saver.save_host_array(operand)) for operand in filled if operand.on_host]
        for (low, high), group in overlapping_groups([operand for operand in filled if not operand.on_host]):
            copies.append(Copy(group, saver.save_device_bytes(group[0].name, low, high - low)))
        device.synchronize()
        try:
            yield copies
        finally:
            device.synchronize()
            for copy in copies:
                copy.restore()
            device.synchronize()
