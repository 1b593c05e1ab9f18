"""The two helpers that size grids and blocks. Kernels may call them on constants too."""

from minitri.lang.python.source import constexpr_function


@constexpr_function
def cdiv(x: int, y: int) -> int:
    """The quotient, rounded up."""
    return (x + y - 1) // y


@constexpr_function
def next_power_of_2(n: int) -> int:
    """The least power of two that is at least `n`; as in Triton, 0 for 0."""
    return 1 << int(n - 1).bit_length() if n > 0 else 0
