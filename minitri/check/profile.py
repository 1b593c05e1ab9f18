"""Counts, by source line, what a kernel asks of memory and of the tensor cores.

A warp's access to global memory is one *request*, and is served in whole 32-byte *sectors*. Its access to shared memory
takes one *wavefront* if it needs one word at most from each of the 32 banks, and otherwise takes more.
"""

from __future__ import annotations

import html
import linecache
import os
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from minitri.sim import Observer, Request
from minitri.sim.errors import Place
from minitri.sim.lanes import WARP
from minitri.sim.memory import REGION_BITS
from minitri.sim.observer import Action
from minitri.sim.types import Array

SECTOR_BYTES = 32
_WIDEST_VECTOR = 16
BANKS = 32
BANK_BYTES = 4


@attrs.define
class Counts:
    """The cost of one line, or of several. Lanes of a request that name the same bytes count once."""

    loaded: int = 0  # bytes, with those of cp.async and TMA
    stored: int = 0  # bytes, with those of atomics and TMA
    bulk: int = 0  # the part of both that TMA moves, with no requests
    load_requests: int = 0
    load_sectors: int = 0
    store_requests: int = 0
    store_sectors: int = 0
    wavefronts: int = 0
    conflicts: int = 0  # the wavefronts that there would not be if no two words shared a bank
    flops: int = 0

    def __add__(self, other: Counts) -> Counts:
        return Counts(*(a + b for a, b in zip(attrs.astuple(self), attrs.astuple(other), strict=True)))

    @property
    def sector_efficiency(self) -> float | None:
        """The share of the sectors' bytes that threads asked for."""
        sectors = self.load_sectors + self.store_sectors
        return (self.loaded + self.stored - self.bulk) / (sectors * SECTOR_BYTES) if sectors else None


class Profile:
    """The counts of one kernel, summed over its launches."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.launches = 0
        self.lines: defaultdict[tuple[str, int], Counts] = defaultdict(Counts)

    @property
    def total(self) -> Counts:
        return sum(self.lines.values(), Counts())

    def add(self, other: Profile) -> None:
        self.launches += other.launches
        for line, counts in other.lines.items():
            self.lines[line] += counts

    def _title(self) -> str:
        return f"{self.name}, {self.launches} launch{'es' * (self.launches != 1)}"

    def _rows(self) -> list[tuple[str, ...]]:
        head = "line", "bytes loaded", "bytes stored", "sector use", "wavefronts", "conflicts", "tensor flops", ""
        rows: list[tuple[str, ...]] = [head]
        for (file, line), counts in sorted(self.lines.items()):
            where = f"{os.path.basename(file)}:{line}" if line else "no line"
            rows.append((where, *_cells(counts), linecache.getline(file, line).strip()))
        rows.append(("total", *_cells(self.total), ""))
        return rows

    def _repr_html_(self) -> str:
        def cells(tag: str, row: Sequence[str]) -> str:
            styles = [*["text-align: right"] * (len(row) - 1), "text-align: left; font-family: monospace"]
            pairs = zip(styles, map(html.escape, row), strict=True)
            return "".join(f'<{tag} style="padding: 2px 8px; {style}">{text}</{tag}>' for style, text in pairs)

        head, *rows = self._rows()
        caption = html.escape(self._title())
        body = "".join(f"<tr>{cells('td', row)}</tr>" for row in rows)
        return f"<table><caption>{caption}</caption><thead>{cells('th', (*head[:-1], 'source'))}</thead>{body}</table>"

    def __str__(self) -> str:
        rows = self._rows()
        widths = [max(len(row[column]) for row in rows) for column in range(len(rows[0]) - 1)]
        table = (
            "  ".join(["", row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:]), row[-1]]).rstrip()
            for row in rows
        )
        return "\n".join([self._title(), *table])


class Profiler(Observer):
    """Counts one launch. `arrays` are what its launcher is given."""

    def __init__(self, profile: Profile, arrays: Sequence[Any]) -> None:
        self._profile = profile
        self._skews = {array.address >> REGION_BITS: skew for array in arrays if (skew := _skew(array))}
        profile.launches += 1

    def _at(self, place: Place) -> Counts:
        return self._profile.lines[place.source_file or "", place.source_line or 0]

    def global_access(self, request: Request) -> None:
        counts = self._at(request.place)
        warps = request.threads // WARP
        # A vector is aligned, so it lies in one sector, and two vectors are either the same or apart.
        addresses = request.addresses
        for region, skew in self._skews.items():
            addresses = addresses - skew * (request.addresses >> REGION_BITS == region)
        order = np.lexsort((addresses, warps))
        warps = warps[order]
        addresses = addresses[order]
        new_warp = np.diff(warps) != 0
        requests = 1 + int(new_warp.sum())
        sectors = 1 + int((new_warp | (np.diff(addresses // SECTOR_BYTES) != 0)).sum())
        nbytes = request.size * (1 + int((new_warp | (np.diff(addresses) != 0)).sum()))
        if request.action in ("load", "copy"):
            counts.loaded += nbytes
            counts.load_requests += requests
            counts.load_sectors += sectors
        else:
            counts.stored += nbytes
            counts.store_requests += requests
            counts.store_sectors += sectors

    def shared_access(self, request: Request) -> None:
        counts = self._at(request.place)
        groups = _groups(request)
        # A vector covers an aligned run of banks, so its first word conflicts exactly when the others do.
        words = request.addresses // BANK_BYTES
        span = int(words.max()) + 1
        groups, words = np.divmod(np.unique(groups * span + words), span)
        depths = np.bincount(groups * BANKS + words % BANKS, minlength=(groups[-1] + 1) * BANKS)
        wavefronts = depths.reshape(-1, BANKS).max(axis=1)
        counts.wavefronts += int(wavefronts.sum())
        counts.conflicts += int(wavefronts.sum()) - int(np.count_nonzero(wavefronts))

    def bulk_copy(self, place: Place, action: Action, nbytes: int) -> None:
        counts = self._at(place)
        counts.bulk += nbytes
        if action == "load":
            counts.loaded += nbytes
        else:
            counts.stored += nbytes

    def matrix_product(self, place: Place, flops: int) -> None:
        self._at(place).flops += flops


def _skew(array: Any) -> int:
    """How far into a sector the host's allocator put an array's memory. A GPU's would have put it at the start of one.

    A view keeps its distance from the array that it is a view of, and a vector stays aligned.
    """
    if not getattr(array, "on_host", False):
        return 0
    start = array.extent[0] - array.shift
    owner = array.owner
    while owner is not None:
        if isinstance(owner, np.ndarray):
            start = owner.ctypes.data
        owner = getattr(owner, "base", None)
    return int(start) % SECTOR_BYTES // _WIDEST_VECTOR * _WIDEST_VECTOR


def _cells(counts: Counts) -> list[str]:
    efficiency = counts.sector_efficiency
    return [
        *(f"{count:,}" if count else "-" for count in (counts.loaded, counts.stored)),
        "-" if efficiency is None else f"{efficiency:.0%}",
        *(f"{count:,}" if counts.wavefronts else "-" for count in (counts.wavefronts, counts.conflicts)),
        f"{counts.flops:,}" if counts.flops else "-",
    ]


def _groups(request: Request) -> Array:
    """Numbers the sets of lanes that are served together.

    A wavefront carries 128 bytes, so a warp's 8-byte accesses go by halves and its 16-byte ones by quarters. In a load
    whose lanes come in pairs with one address, twice as many lanes fit.
    """
    threads = request.threads - request.threads[0] // WARP * WARP
    lanes = min(BANKS * BANK_BYTES // request.size, WARP)
    groups: Array = threads // lanes
    if lanes == WARP or request.action != "load" or "ldmatrix" in request.place.text:
        return groups
    addresses = np.full((threads[-1] // WARP + 1, WARP), -1)
    addresses.ravel()[threads] = request.addresses
    paired = np.zeros(len(addresses), bool)
    for distance in (1, 2):
        partners = addresses[:, np.arange(WARP) ^ distance]
        paired |= ((addresses == partners) | (addresses < 0) | (partners < 0)).all(axis=1)
    return np.where(paired[threads // WARP], groups & ~1, groups)
