"""Which part of each array each program touches. The reader picks the program, so the page draws it from boxes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from minitri.explain.arrays import Array
from minitri.explain.footprints import Footprints, Region, cell_of
from minitri.explain.pictures.drawing import Picture, counted
from minitri.explain.source import users_frame
from minitri.ir import Kernel

_MOST_BOXES = 12_000  # scattered accesses have a box for each element, which would make the page large


def boxes_of(cells: NDArray[np.bool_]) -> list[list[int]]:
    """Rectangles that cover the cells, as [column, row, width, height]."""
    rows, columns = np.nonzero(np.diff(cells, axis=1, prepend=False, append=False))
    boxes = []
    latest: dict[tuple[int, int], list[int]] = {}
    for row, start, stop in zip(rows[::2].tolist(), columns[::2].tolist(), columns[1::2].tolist(), strict=True):
        above = latest.get((start, stop))
        if above and above[1] + above[3] == row:
            above[3] += 1
        else:
            latest[start, stop] = [start, row, stop - start, 1]
            boxes.append(latest[start, stop])
    return boxes


def _facts(position: int, writes: bool, region: Region) -> dict[str, Any]:
    flags = {"between": region.is_between, "outside": region.is_outside}
    return {"array": position, "writes": writes, "boxes": boxes_of(region.cells), "bounds": region.bounds, **flags}


def draw(kernel: Kernel, footprints: Footprints, arrays: Mapping[int, Array]) -> Iterator[Picture]:
    programs: list[dict[str, Any]] = []
    boxes = 0
    for program, regions in footprints.programs.items():
        touched = [_facts(*key, region) for key, region in regions.items()]
        if boxes < _MOST_BOXES or any(each["outside"] for each in touched):
            programs.append({"id": program, "touched": touched})
            boxes += sum(len(each["boxes"]) for each in touched)
    programs.sort(key=lambda each: each["id"][::-1])
    used = {each["array"] for program in programs for each in program["touched"]}
    if not used:
        return
    described = [
        {
            "position": at,
            "name": kernel.parameters[at].name,
            "element": array.element,
            "shape": array.shape,
            "rows": math.prod(array.shape[:-1]),
            "cell": cell_of(array),
        }
        for at, array in arrays.items()
        if at in used
    ]
    caption = "Worked out from the kernel's addresses and masks, with this launch's arguments."
    blank = "untouched"
    if len(programs) < footprints.total:
        blank = "untouched by those that were followed"
        caption += f" Only {len(programs)} of the programs were followed, so the others may touch what is left blank."
    if footprints.is_cut_short:
        caption += " The program is long, and only its start is shown."
    if lines := sorted({users_frame(location).line for location in footprints.unknown if location}):
        where = f"line{'s' * (len(lines) > 1)} {', '.join(map(str, lines))}"
        caption += f" Accesses that depend on data which is not known here are left out: {where}."
    legend = ("hue0", "this program reads"), ("hue1", "it writes"), ("other", "other programs"), ("empty", blank)
    title = f"{counted(footprints.total, 'program')} and {counted(len(described), 'array')}"
    yield Picture("programs", title, None, caption, facts={"programs": programs, "arrays": described}, legend=legend)
