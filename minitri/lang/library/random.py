"""Random numbers, from the counter-based generator Philox 4x32 (Salmon et al., "Parallel Random Numbers", 2011).

A number is a pure function of the seed and of its offset, so no thread keeps any state. The bits are Triton's.
"""

from __future__ import annotations

import math
from typing import Any

from minitri.lang.library.mathlib.functions import cos, log, sin, sqrt
from minitri.lang.python.ranges import static_range
from minitri.lang.python.source import library
from minitri.lang.semantics.arithmetic import maximum, umulhi, where
from minitri.lang.semantics.conversions import to_tensor
from minitri.lang.semantics.debugging import static_assert
from minitri.lang.semantics.dtypes import get_int_dtype, uint32, uint64
from minitri.lang.semantics.shapes import zeros

N_ROUNDS_DEFAULT = 10

# By the width of a word.
_MULTIPLIERS = {32: (0xD2511F53, 0xCD9E8D57), 64: (0xD2E7470EE14C6C93, 0xCA5A826395121157)}
_KEY_STEPS = {32: (0x9E3779B9, 0xBB67AE85), 64: (0x9E3779B97F4A7C15, 0xBB67AE8584CAA73B)}
# Just under 2 ** -(width - 1), so that the greatest word, once rounded to a float, still gives less than 1.
_SCALES = {32: 4.6566127342e-10, 64: 1.0842020432385337e-19}


@library
def philox_impl(c0: Any, c1: Any, c2: Any, c3: Any, k0: Any, k1: Any, n_rounds: Any = N_ROUNDS_DEFAULT) -> Any:
    """Scramble a counter of four unsigned words with a key of two."""
    static_assert(c0.dtype in (uint32, uint64), "Philox takes words of uint32 or uint64")
    first, second = _MULTIPLIERS[c0.dtype.int_bitwidth]
    step0, step1 = _KEY_STEPS[c0.dtype.int_bitwidth]
    for _ in static_range(n_rounds):  # type: ignore[attr-defined]
        c0, c1, c2, c3 = umulhi(second, c2) ^ c1 ^ k0, second * c2, umulhi(first, c0) ^ c3 ^ k1, first * c0
        k0 = k0 + step0
        k1 = k1 + step1
    return c0, c1, c2, c3


@library
def philox(seed: Any, c0: Any, c1: Any, c2: Any, c3: Any, n_rounds: Any = N_ROUNDS_DEFAULT) -> Any:
    """Four random words for each counter (c0, c1, c2, c3), which may be of 32 or of 64 bits."""
    static_assert(to_tensor(seed).dtype.is_int(), "the seed must be an integer")
    key = to_tensor(seed).to(uint64)
    word = get_int_dtype(to_tensor(c0).dtype.primitive_bitwidth, False)
    c0, c1, c2, c3 = [to_tensor(each).to(word, bitcast=True) for each in (c0, c1, c2, c3)]
    return philox_impl(c0, c1, c2, c3, key.to(word), to_tensor(key >> 32 if word == uint32 else 0).to(word), n_rounds)


@library
def randint4x(seed: Any, offset: Any, n_rounds: Any = N_ROUNDS_DEFAULT) -> Any:
    """Four random uint32s for each offset."""
    position = to_tensor(offset)
    zero = zeros(position.shape, uint32)
    high = (position >> 32).to(uint32) if position.dtype.primitive_bitwidth > 32 else zero
    return philox(seed, position.to(uint32), high, zero, zero, n_rounds)


@library
def randint(seed: Any, offset: Any, n_rounds: Any = N_ROUNDS_DEFAULT) -> Any:
    """A random uint32 for each offset."""
    return randint4x(seed, offset, n_rounds)[0]


@library
def uint_to_uniform_float(x: Any) -> Any:
    """A random word as an fp32 in [0, 1)."""
    static_assert(x.dtype.is_int() and x.dtype.int_bitwidth >= 32, "a random word is an integer of 32 or 64 bits")
    signed = x.to(get_int_dtype(x.dtype.int_bitwidth, True), bitcast=True)
    return where(signed < 0, ~signed, signed) * _SCALES[x.dtype.int_bitwidth]


@library
def rand(seed: Any, offset: Any, n_rounds: Any = N_ROUNDS_DEFAULT) -> Any:
    """A uniform fp32 in [0, 1) for each offset."""
    return uint_to_uniform_float(randint(seed, offset, n_rounds))


@library
def rand4x(seed: Any, offsets: Any, n_rounds: Any = N_ROUNDS_DEFAULT) -> Any:
    """Four uniform numbers for each offset."""
    return [uint_to_uniform_float(word) for word in randint4x(seed, offsets, n_rounds)]


@library
def pair_uniform_to_normal(u1: Any, u2: Any) -> Any:
    """Two normal numbers from two uniform ones, by the Box-Muller transform."""
    radius = sqrt(-2.0 * log(maximum(1e-7, u1)))
    angle = math.tau * u2
    return radius * cos(angle), radius * sin(angle)


@library
def randn(seed: Any, offset: Any, n_rounds: Any = N_ROUNDS_DEFAULT) -> Any:
    """A standard normal fp32 for each offset."""
    return pair_uniform_to_normal(*rand4x(seed, offset, n_rounds)[:2])[0]


@library
def randn4x(seed: Any, offset: Any, n_rounds: Any = N_ROUNDS_DEFAULT) -> Any:
    """Four normal numbers for each offset."""
    uniform = rand4x(seed, offset, n_rounds)
    return pair_uniform_to_normal(*uniform[:2]) + pair_uniform_to_normal(*uniform[2:])
