"""Guesses why an access strayed from its array, where the cause is in how the array was described to the kernel."""

from __future__ import annotations

from collections.abc import Mapping

from minitri.check.arguments import Footprint


def stride_hint(array: Footprint, numbers: Mapping[str, int], constants: Mapping[str, int]) -> str | None:
    """`numbers` are the integer arguments that went into the address. Any of the `constants` may have."""
    size = array.itemsize
    in_bytes = {stride for stride, extent in zip(array.strides, array.shape, strict=True) if extent > 1 and stride}
    in_elements = {stride // size for stride in in_bytes}
    strides = {name: number for name, number in {**numbers, **constants}.items() if "stride" in name.lower()}
    candidates = strides | {name: number for name, number in numbers.items() if number not in array.shape}
    # One stride in bytes may equal another in elements, and then proves nothing by itself.
    if (in_bytes - in_elements).intersection(candidates.values()):
        named = " and ".join(f"`{name}` is {number}" for name, number in candidates.items() if number in in_bytes)
        return (
            f"Hint: {named}, as in the strides of `{array.name}` in bytes. A kernel counts in elements: "
            f"divide NumPy's `.strides` by `.itemsize`, which is {size}."
        )
    if not array.is_plain and not in_elements - {1} <= {*numbers.values(), *constants.values()}:
        return (
            f"Hint: `{array.name}` is not contiguous, and its strides are not among the arguments that this address is "
            "made from. Pass them, or a contiguous copy."
        )
    return None
