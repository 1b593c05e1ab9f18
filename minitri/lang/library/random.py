"""Random numbers, from the counter-based generator Philox 4x32 (Salmon et al., "Parallel Random Numbers", 2011).

A number is a pure function of the seed and of its offset, so no thread keeps any state. The bits are Triton's.
"""

from __future__ import annotations

import math

from minitri.lang.library.mathlib.functions import cos, log, sin, sqrt
from minitri.lang.python.ranges import static_range
from minitri.lang.python.source import library
from minitri.lang.semantics.arithmetic import maximum, umulhi, where
from minitri.lang.semantics.conversions import Operand, to_tensor
from minitri.lang.semantics.debugging import static_assert
from minitri.lang.semantics.dtypes import get_int_dtype, uint32, uint64
from minitri.lang.semantics.shapes import zeros
from minitri.lang.semantics.tensor import tensor

N_ROUNDS_DEFAULT = 10
Words = tuple[tensor, tensor, tensor, tensor]

# By the width of a word.
_MULTIPLIERS = {32: (0xD2511F53, 0xCD9E8D57), 64: (0xD2E7470EE14C6C93, 0xCA5A826395121157)}
_KEY_STEPS = {32: (0x9E3779B9, 0xBB67AE85), 64: (0x9E3779B97F4A7C15, 0xBB67AE8584CAA73B)}
# Just under 2 ** -(width - 1), so that the greatest word, once rounded to a float, still gives less than 1.
_SCALES = {32: 4.6566127342e-10, 64: 1.0842020432385337e-19}


@library
def philox_impl(
    c0: tensor, c1: tensor, c2: tensor, c3: tensor, k0: tensor, k1: tensor, n_rounds: int = N_ROUNDS_DEFAULT
) -> Words:
    """Scramble a counter of four unsigned words with a key of two.

    Args:
        c0: The first word of the counter. All the words are uint32, or all uint64.
        c1: The second word of the counter.
        c2: The third word of the counter.
        c3: The fourth word of the counter.
        k0: The first word of the key.
        k1: The second word of the key.
        n_rounds: The rounds of Philox. Fewer are faster and less random.

    Example::

        word = at.to(tl.uint32)
        key = seed.to(tl.uint32)
        r0, r1, r2, r3 = tl.philox_impl(word, word, word, word, key, key)
    """
    static_assert(c0.dtype in (uint32, uint64), "Philox takes words of uint32 or uint64")
    first, second = _MULTIPLIERS[c0.dtype.int_bitwidth]
    step0, step1 = _KEY_STEPS[c0.dtype.int_bitwidth]
    for _ in static_range(n_rounds):
        c0, c1, c2, c3 = umulhi(second, c2) ^ c1 ^ k0, second * c2, umulhi(first, c0) ^ c3 ^ k1, first * c0
        k0 = k0 + step0
        k1 = k1 + step1
    return c0, c1, c2, c3


@library
def philox(
    seed: Operand, c0: Operand, c1: Operand, c2: Operand, c3: Operand, n_rounds: int = N_ROUNDS_DEFAULT
) -> Words:
    """Four random words for each counter (c0, c1, c2, c3), which may be of 32 or of 64 bits.

    Args:
        seed: An integer scalar. The same seed and offset always give the same number.
        c0: The first word of the counter, whose width the others must have.
        c1: The second word.
        c2: The third word.
        c3: The fourth word.
        n_rounds: The rounds of Philox. Fewer are faster and less random.

    Example::

        zero = tl.zeros_like(at)
        r0, r1, r2, r3 = tl.philox(seed, at, zero, zero, zero)
    """
    static_assert(to_tensor(seed).dtype.is_int(), "the seed must be an integer")
    key = to_tensor(seed).to(uint64)
    word = get_int_dtype(to_tensor(c0).dtype.primitive_bitwidth, False)
    c0, c1, c2, c3 = [to_tensor(each).to(word, bitcast=True) for each in (c0, c1, c2, c3)]
    return philox_impl(c0, c1, c2, c3, key.to(word), to_tensor(key >> 32 if word == uint32 else 0).to(word), n_rounds)


@library
def randint4x(seed: Operand, offset: Operand, n_rounds: int = N_ROUNDS_DEFAULT) -> Words:
    """Four random uint32s for each offset, for the price of one.

    Args:
        seed: An integer scalar. The same seed and offset always give the same number.
        offset: Integers that tell the numbers of one seed apart, such as the elements' positions in the array.
        n_rounds: The rounds of Philox. Fewer are faster and less random.

    Example::

        r0, r1, r2, r3 = tl.randint4x(seed, at)
    """
    position = to_tensor(offset)
    zero = zeros(position.shape, uint32)
    high = (position >> 32).to(uint32) if position.dtype.primitive_bitwidth > 32 else zero
    return philox(seed, position.to(uint32), high, zero, zero, n_rounds)


@library
def randint(seed: Operand, offset: Operand, n_rounds: int = N_ROUNDS_DEFAULT) -> tensor:
    """A random uint32 for each offset.

    Args:
        seed: An integer scalar. The same seed and offset always give the same number.
        offset: Integers that tell the numbers of one seed apart, such as the elements' positions in the array.
        n_rounds: The rounds of Philox. Fewer are faster and less random.

    Example::

        dice = tl.randint(seed, at) % 6 + 1  # uint32[64]
    """
    return randint4x(seed, offset, n_rounds)[0]


@library
def uint_to_uniform_float(x: tensor) -> tensor:
    """A random word as an fp32 in [0, 1).

    Args:
        x: Random integers of 32 or 64 bits.

    Example::

        uniform = tl.uint_to_uniform_float(tl.randint(seed, at))  # fp32[64]
    """
    static_assert(x.dtype.is_int() and x.dtype.int_bitwidth >= 32, "a random word is an integer of 32 or 64 bits")
    signed = x.to(get_int_dtype(x.dtype.int_bitwidth, True), bitcast=True)
    return where(signed < 0, ~signed, signed) * _SCALES[x.dtype.int_bitwidth]


@library
def rand(seed: Operand, offset: Operand, n_rounds: int = N_ROUNDS_DEFAULT) -> tensor:
    """A uniform fp32 in [0, 1) for each offset.

    Args:
        seed: An integer scalar. The same seed and offset always give the same number.
        offset: Integers that tell the numbers of one seed apart, such as the elements' positions in the array.
        n_rounds: The rounds of Philox. Fewer are faster and less random.

    Example::

        dropped_out = tl.where(tl.rand(seed, at) < 0.1, 0.0, x / 0.9)  # fp32[16, 64]
    """
    return uint_to_uniform_float(randint(seed, offset, n_rounds))


@library
def rand4x(seed: Operand, offsets: Operand, n_rounds: int = N_ROUNDS_DEFAULT) -> Words:
    """Four uniform fp32s in [0, 1) for each offset, for the price of one.

    Args:
        seed: An integer scalar. The same seed and offset always give the same number.
        offsets: Integers that tell the numbers of one seed apart, such as the elements' positions in the array.
        n_rounds: The rounds of Philox. Fewer are faster and less random.

    Example::

        u0, u1, u2, u3 = tl.rand4x(seed, at)
    """
    u0, u1, u2, u3 = [uint_to_uniform_float(word) for word in randint4x(seed, offsets, n_rounds)]
    return u0, u1, u2, u3


@library
def pair_uniform_to_normal(u1: Operand, u2: Operand) -> tuple[tensor, tensor]:
    """Two normal numbers from two uniform ones, by the Box-Muller transform.

    Args:
        u1: Uniform numbers in [0, 1), which give the radius.
        u2: Others, independent of those, which give the angle.

    Example::

        z0, z1 = tl.pair_uniform_to_normal(tl.rand(seed, at), tl.rand(seed + 1, at))
    """
    radius = sqrt(-2.0 * log(maximum(1e-7, u1)))
    angle = math.tau * u2
    return radius * cos(angle), radius * sin(angle)


@library
def randn(seed: Operand, offset: Operand, n_rounds: int = N_ROUNDS_DEFAULT) -> tensor:
    """A standard normal fp32 for each offset.

    Args:
        seed: An integer scalar. The same seed and offset always give the same number.
        offset: Integers that tell the numbers of one seed apart, such as the elements' positions in the array.
        n_rounds: The rounds of Philox. Fewer are faster and less random.

    Example::

        noisy = x + 0.1 * tl.randn(seed, at)  # fp32[16, 64]
    """
    return pair_uniform_to_normal(*rand4x(seed, offset, n_rounds)[:2])[0]


@library
def randn4x(seed: Operand, offset: Operand, n_rounds: int = N_ROUNDS_DEFAULT) -> Words:
    """Four standard normal fp32s for each offset, for the price of one.

    Args:
        seed: An integer scalar. The same seed and offset always give the same number.
        offset: Integers that tell the numbers of one seed apart, such as the elements' positions in the array.
        n_rounds: The rounds of Philox. Fewer are faster and less random.

    Example::

        z0, z1, z2, z3 = tl.randn4x(seed, at)
    """
    uniform = rand4x(seed, offset, n_rounds)
    return pair_uniform_to_normal(*uniform[:2]) + pair_uniform_to_normal(*uniform[2:])
