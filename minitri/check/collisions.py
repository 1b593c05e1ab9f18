"""Finds a store whose block names one address twice, with different values.

Which of the values stays is not defined. The simulator lets that pass, since no barrier could settle it.
"""

from __future__ import annotations

import numpy as np

from minitri.sim import Race, Request
from minitri.sim.types import UNSIGNED


def collision(requests: list[Request], block: int, granule: int) -> Race | None:
    """`requests` are those of one store, by programs of `block` threads. `granule` divides their sizes."""
    threads = np.concatenate([each.threads.repeat(each.size // granule) for each in requests])
    addresses = np.concatenate(
        [(each.addresses[:, None] + np.arange(0, each.size, granule)).ravel() for each in requests]
    )
    values = np.concatenate([each.values.view(UNSIGNED[granule]) for each in requests if each.values is not None])
    numbers = np.arange(len(requests)).repeat([len(each.threads) * each.size // granule for each in requests])
    order = np.lexsort((addresses, threads // block))
    earlier = order[:-1]
    later = order[1:]
    meet = (addresses[earlier] == addresses[later]) & (threads[earlier] // block == threads[later] // block)
    clashes = np.flatnonzero(meet & (values[earlier] != values[later]))
    if not len(clashes):
        return None
    this = later[clashes[0]]
    other = earlier[clashes[0]]
    places = requests[numbers[this]].place, requests[numbers[other]].place
    return Race(int(addresses[this]), places[0], int(threads[this]), places[1], int(threads[other]))
