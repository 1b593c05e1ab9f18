"""A device array as text, in NumPy's format and under its print options."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from minitri.driver.geometry import Geometry

Fetch = Callable[[Geometry], NDArray[Any]]
"""Brings a view of the array to the host."""


def _shown(geometry: Geometry, fetch: Fetch) -> tuple[NDArray[Any], bool]:
    """A host array that prints as the device's would, and whether it has to be printed as a summary.

    A summary shows the two ends of each long axis, so only those are fetched.
    """
    options = np.get_printoptions()
    if np.prod(geometry.shape) <= options["threshold"]:
        return fetch(geometry), False
    edge = max(options["edgeitems"], 1)
    shape: list[int] = []
    strides: list[int] = []
    picks = []
    for extent, stride in zip(geometry.shape, geometry.strides, strict=True):
        if extent > 2 * edge:
            shape += [2, edge]
            strides += [(extent - edge) * stride, stride]
            picks.append([*range(edge), 0, *range(edge, 2 * edge)])  # NumPy prints "..." for the one in the middle
        else:
            shape.append(extent)
            strides.append(stride)
            picks.append(list(range(extent)))
    ends = fetch(geometry._replace(shape=tuple(shape), strides=tuple(strides)))
    return np.asarray(ends.reshape([min(extent, 2 * edge) for extent in geometry.shape])[np.ix_(*picks)]), True


def values_text(geometry: Geometry, fetch: Fetch) -> str:
    values, is_summary = _shown(geometry, fetch)
    return np.array2string(values, threshold=0) if is_summary and values.ndim else str(values)


def full_text(name: str, geometry: Geometry, fetch: Fetch, device: object) -> str:
    values, is_summary = _shown(geometry, fetch)
    prefix = f"{name}("
    threshold = 0 if is_summary else None
    text = prefix + np.array2string(values, separator=", ", prefix=prefix, suffix=",", threshold=threshold) + ","
    hides_shape = is_summary or (values.size == 0 and values.ndim > 1)
    details = f"shape={geometry.shape}, " * hides_shape + f"dtype={values.dtype}, device={device})"
    fits = len(text.rpartition("\n")[2]) + 1 + len(details) <= np.get_printoptions()["linewidth"]
    return text + (" " if fits else "\n" + " " * len(prefix)) + details
