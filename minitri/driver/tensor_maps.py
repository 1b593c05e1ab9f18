"""Fits a tensor map to its array, in the form that CUDA documents for `cuTensorMapEncodeTiled`.

There each stride is a multiple of the one before, and clears all of that axis. Hopper's copy engine does not mind a map
that breaks this or that reaches past its array. On Blackwell such a map is reported to fault now and then.
"""

from __future__ import annotations

from minitri.driver.device import TensorMapShape

_ALIGNMENT = 16  # bytes
_MOST_ELEMENTS = 1 << 32  # along an axis
_PITCH_LIMIT = 1 << 40


def documented(tensor: TensorMapShape, room: int) -> TensorMapShape | None:
    """The same elements at the same coordinates, so far as they lie in the `room` bytes after the base. None if no
    map of the documented form has them.

    An extent may be too long, since it is a bound on what a launch reaches. What would start past the array is cut off.
    """
    shape: list[int] = []
    strides: list[int] = []
    for stated, given in zip(tensor.shape, (tensor.element_bytes, *tensor.strides), strict=True):
        if not 1 <= stated <= _MOST_ELEMENTS or room <= 0:
            return None
        extent = min(stated, -(-room // given)) if given > 0 else stated
        if tensor.window and extent < stated:  # a window is measured from the far edge, which must stay where it is
            return None
        stride = given
        if strides:
            inner = shape[-1] * strides[-1]
            if extent == 1:  # no address depends on this stride, and views often give it any value
                stride = -(-inner // _ALIGNMENT) * _ALIGNMENT
            if not inner <= stride < _PITCH_LIMIT or stride % strides[-1] or stride % _ALIGNMENT:
                return None
        shape.append(extent)
        strides.append(stride)
    fitted = tensor._replace(shape=tuple(shape), strides=tuple(strides[1:]), is_documented=True)
    return fitted if fitted.reach <= room else None
