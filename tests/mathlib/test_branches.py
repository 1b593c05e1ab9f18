"""A function that branches round its costly cases gives each element the same bits, whatever its neighbours are."""

import numpy as np
import pytest
from support.remarks import applied

import minitri
import minitri.language as tl
from minitri.language.extra import libdevice

pytestmark = pytest.mark.usefixtures("warps_as_given")
both_types = pytest.mark.parametrize("dtype", [np.float32, np.float64])
NAMES = "lgamma", "tgamma", "erfinv", "erfcinv", "normcdfinv", "erfcx", "j0", "j1", "y0", "y1", "cyl_bessel_i1"
EDGES = [0, 1e-42, 1e-30, 1e-9, 1e-4, 0.5, 0.9995, 1, 1.5, 2, 4, 8, 170, 1e6, 1e30, np.inf, np.nan]


@minitri.jit
def apply(out, pointers, function: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, function(*[tl.load(pointer + at) for pointer in pointers]))


def run(function, *arguments, block=512, **options):
    out = np.zeros_like(arguments[0])
    return out, apply[(len(out) // block,)](out, arguments, function, block, num_warps=2, **options)


def assert_same_bits(actual, expected):
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(*(np.signbit(each) & ~np.isnan(each) for each in (actual, expected)))


@both_types
@pytest.mark.parametrize("name", NAMES)
def test_an_element_s_result_does_not_depend_on_its_neighbours(name, dtype):
    """In order, most threads have elements of one kind. Shuffled, nearly all have several."""
    random = np.random.default_rng(0)
    edges = np.array([*EDGES, *np.negative(EDGES)], dtype)
    near = np.concatenate([np.nextafter(edges, dtype(-1e35)), edges, np.nextafter(edges, dtype(1e35))])
    spread = random.uniform(-1, 1, 2048 - len(near)) * random.choice([1, 2, 12], 2048 - len(near))
    x = np.sort(np.concatenate([near, spread]).astype(dtype))
    order = random.permutation(len(x))
    function = getattr(libdevice, name)
    plain, _ = run(function, x, disable="skip-arms")
    in_order, compiled = run(function, x)
    assert "the threads that need it" in applied(compiled, "skip-arms")
    assert_same_bits(in_order, plain)
    assert_same_bits(run(function, x[order])[0], plain[order])


@both_types
@pytest.mark.parametrize("block", [32, 512])
def test_a_remainder_is_exact_on_both_sides_of_the_longest_single_step(block, dtype):
    """Dividends next to a multiple make the quotient round up to an integer."""
    random = np.random.default_rng(0)
    info = np.finfo(dtype)
    exponents = random.integers(info.minexp - info.nmant, info.maxexp - 70, 2048)
    y = np.ldexp(random.uniform(1, 2, 2048), exponents).astype(dtype)
    x = (y * np.floor(2 ** np.sort(random.uniform(0, info.nmant + 6, 2048)))).astype(dtype)
    x = np.nextafter(x, x * random.integers(0, 3, 2048).astype(dtype)) * random.choice([-1, 1], 2048).astype(dtype)
    assert_same_bits(run(libdevice.fmod, x, y, block=block)[0], np.fmod(x, y))


def test_a_branch_in_a_loop_leaves_the_warp_whole_for_a_reduction():
    torch = pytest.importorskip("torch")

    @minitri.jit
    def kernel(x, out, n):
        total = 0.0
        for start in range(0, n, 600):
            total += tl.sum(libdevice.lgamma(tl.load(x + start + tl.arange(0, 600))))
        tl.store(out, total)

    x = np.random.default_rng(0).uniform(-1, 30, 1800).astype(np.float32)
    out = np.zeros(1, np.float32)
    assert applied(kernel[(1,)](x, out, len(x)), "skip-arms")
    np.testing.assert_allclose(out[0], torch.lgamma(torch.tensor(x).double()).sum().item(), rtol=1e-6)
