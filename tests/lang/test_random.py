"""Philox, against the known answers that its authors publish with Random123, and a model in Python."""

import numpy as np
import pytest
from lang.building import assert_same, compute

WORD = 2**32 - 1


def philox(seed, counter, rounds=10):
    (a, b, c, d), key = counter, [seed & WORD, seed >> 32 & WORD]
    for _ in range(rounds):
        left, right = 0xD2511F53 * a, 0xCD9E8D57 * c
        a, b, c, d = right >> 32 ^ b ^ key[0], right & WORD, left >> 32 ^ d ^ key[1], left & WORD
        key = [key[0] + 0x9E3779B9 & WORD, key[1] + 0xBB67AE85 & WORD]
    return a, b, c, d


def words(seed, offsets, rounds=10):
    return np.uint32([philox(int(seed), (int(n) & WORD, int(n) >> 32, 0, 0), rounds) for n in offsets]).T


def uniform(word):
    signed = word.astype(np.int32)
    return np.where(signed < 0, ~signed, signed).astype(np.float32) * np.float32(4.6566127342e-10)


@pytest.mark.parametrize(
    ("seed", "counter", "expected"),
    [
        (0, 0, (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
        (2**64 - 1, WORD, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
    ],
)
def test_known_answers(seed, counter, expected):
    assert philox(seed, [counter] * 4) == expected
    assert_same(compute("tl.philox(seed, c, c, c, c)", seed=np.uint64(seed), c=np.uint32(counter)), np.uint32(expected))


@pytest.mark.parametrize(
    ("seed", "offsets"),
    [(np.int32(-5), np.arange(16, dtype=np.int32)), (np.int64(2**40 + 3), 2**33 + np.arange(16))],
)
def test_integers_and_uniforms(seed, offsets):
    results = compute(
        "*tl.randint4x(seed, n), tl.randint(seed, n, n_rounds=7), tl.rand(seed, n), *tl.rand4x(seed, n)",
        seed=seed, n=offsets,
    )  # fmt: skip
    expected = words(seed, offsets)
    assert_same(results, [*expected, words(seed, offsets, 7)[0], uniform(expected[0]), *uniform(expected)])


def test_normals():
    u = uniform(words(7, range(32))).astype(np.float64)
    radius, angle = np.sqrt(-2 * np.log(u[::2])), 2 * np.pi * u[1::2]
    cosines, sines = radius * np.cos(angle), radius * np.sin(angle)
    results = compute("tl.randn(7, tl.arange(0, 32)), *tl.randn4x(7, tl.arange(0, 32))")
    np.testing.assert_allclose(results, [cosines[0], cosines[0], sines[0], cosines[1], sines[1]], atol=1e-5)


def test_words_of_64_bits_are_numpy_s_philox():
    expected = np.random.Philox(key=12345, counter=[4, 6, 7, 8]).random_raw(4)  # NumPy counts up before it draws
    counters = {name: np.uint64(value) for name, value in zip("abcd", (5, 6, 7, 8))}
    assert_same(compute("tl.philox(12345, a, b, c, d)", **counters), expected)


def test_a_uniform_is_below_one():
    assert compute("tl.uint_to_uniform_float(x)", x=np.uint32([2**31 - 1, 2**31])).max() < 1
