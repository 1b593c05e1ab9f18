"""The two helpers that size grids and blocks. Kernels may call them on constants too."""

from typing import Any

from minitri.lang.python.source import constexpr_function


@constexpr_function
def cdiv(x: Any, y: Any) -> int:
    """The quotient of two integers, rounded up: how many blocks of `y` it takes to cover `x`."""
    quotient: int = (x + y - 1) // y
    return quotient


@constexpr_function
def next_power_of_2(n: Any) -> int:
    """The least power of two that is at least `n`; as in Triton, 0 for 0."""
    return 1 << int(n - 1).bit_length() if n > 0 else 0
