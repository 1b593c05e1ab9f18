"""Pointwise kernels that are bound by arithmetic, and not by memory. Every compiler gets this same text.

`reflection_pad_backward` and `grid_sample` have the ops that Inductor writes for them, with names and helpers added.
"""

import minitri
import minitri.language as tl
import minitri.language.extra.libdevice as libdevice


@minitri.jit
def math_function(x_ptr, out_ptr, n, NAME: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at, mask=at < n)
    tl.store(out_ptr + at, getattr(libdevice, NAME)(x), mask=at < n)


@minitri.jit
def between(x, LOW: tl.constexpr, HIGH: tl.constexpr):
    return (x >= tl.full([1], LOW, tl.int64)) & (x <= tl.full([1], HIGH, tl.int64))


@minitri.jit
def add_row(total, row_ptr, x, wanted, SIDE: tl.constexpr, PAD: tl.constexpr):
    """A column gets the gradient of its own place in the padded row, and those of its reflections."""
    left = wanted & between(x, 1, PAD)
    right = wanted & between(x, SIDE - 1 - PAD, SIDE - 2)
    total += tl.load(row_ptr + (PAD + x), wanted & between(PAD + x, 0, SIDE + 2 * PAD - 1), other=0.0)
    total += tl.load(row_ptr + (PAD + -1 * x), left, eviction_policy="evict_last", other=0.0)
    return total + tl.load(row_ptr + (2 * SIDE + PAD - 2 + -1 * x), right, eviction_policy="evict_last", other=0.0)


@minitri.jit
def reflection_pad_backward(grad_ptr, out_ptr, SIDE: tl.constexpr, PAD: tl.constexpr, BLOCK: tl.constexpr):
    WIDE: tl.constexpr = SIDE + 2 * PAD
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = at % SIDE
    y = at // SIDE % SIDE
    image = WIDE * WIDE * (at // (SIDE * SIDE))
    own = grad_ptr + (image + WIDE * (PAD + y))
    above = grad_ptr + (image + WIDE * (PAD + -1 * y))
    below = grad_ptr + (image + WIDE * (2 * SIDE + PAD - 2 + -1 * y))
    total = add_row(tl.zeros([BLOCK], tl.float32), own, x, between(PAD + y, 0, WIDE - 1), SIDE, PAD)
    total = add_row(total, above, x, between(y, 1, PAD), SIDE, PAD)
    total = add_row(total, below, x, between(y, SIDE - 1 - PAD, SIDE - 2), SIDE, PAD)
    tl.store(out_ptr + at, total)


@minitri.jit
def checked_index(place, inside, SIDE: tl.constexpr):
    """An index that comes from data counts from the end if it is negative, and must then be within the array."""
    index = tl.where(inside, place.to(tl.int64), 0)
    index = tl.where(index < 0, index + SIDE, index)
    tl.device_assert((index >= 0) & (index < SIDE), "index out of bounds")
    return index


@minitri.jit
def corner(image_ptr, image, x, y, weight, SIDE: tl.constexpr):
    inside = (x >= 0.0) & ((x < SIDE * 1.0) & ((y >= 0.0) & (y < SIDE * 1.0)))
    row = checked_index(y, inside, SIDE)
    column = checked_index(x, inside, SIDE)
    pixel = tl.load(image_ptr + (column + SIDE * row + SIDE * SIDE * image), eviction_policy="evict_last")
    return pixel * tl.where(inside, weight, 0.0)


@minitri.jit
def grid_sample(image_ptr, grid_ptr, out_ptr, CHANNELS: tl.constexpr, SIDE: tl.constexpr, BLOCK: tl.constexpr):
    """Bilinear, with zeros outside the image."""
    AREA: tl.constexpr = SIDE * SIDE
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    point = 2 * (at % AREA) + 2 * AREA * (at // (CHANNELS * AREA))
    x = tl.load(grid_ptr + point, eviction_policy="evict_last") * (SIDE / 2) + (SIDE - 1) / 2
    y = tl.load(grid_ptr + (1 + point), eviction_policy="evict_last") * (SIDE / 2) + (SIDE - 1) / 2
    left = libdevice.floor(x)
    top = libdevice.floor(y)
    right = left + 1.0
    bottom = top + 1.0
    total = corner(image_ptr, at // AREA, left, top, (right - x) * (bottom - y), SIDE)
    total += corner(image_ptr, at // AREA, right, top, (x - left) * (bottom - y), SIDE)
    total += corner(image_ptr, at // AREA, left, bottom, (right - x) * (y - top), SIDE)
    total += corner(image_ptr, at // AREA, right, bottom, (x - left) * (y - top), SIDE)
    tl.store(out_ptr + at, total)
