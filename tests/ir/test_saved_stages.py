"""Every stage that version 1 of the IR's text was saved at still compiles, and gives NumPy's answer.

`scripts/save_stages.py` made the archive with the compiler of commit f48b994, and shows the kernels. Users have files
like these. If one stops working, teach the compiler to read it; do not write the archive again with a later compiler.

A late stage holds what its arguments were multiples of, so the sizes here are not free to change.
"""

import contextlib
import io
import re
import tarfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from support.arrays import E5M2, assert_near, is_hopper, normal, small_integers, unwritten

import minitri
from minitri.driver import backend
from minitri.sim import SimulationError

ARCHIVE = Path(__file__).parent / "version1" / "stages.tar.xz"
TARGETS = ("sm_80", "sm_90a")
# The rest are marked `slow`.
QUICK = {("matmul_persistent", "sm_90a"), ("examples.softmax.softmax", "sm_80"), ("lookups", "sm_80")}
CHECKS = {}


def checks(*names, targets=TARGETS):
    """Registers a function that launches these saved kernels and judges their results."""

    def register(function):
        CHECKS.update({(name, target): function for name in names for target in targets})
        return function

    return register


def integers(*shape, low=-100, high=100, seed=0):
    return np.random.default_rng([seed, *shape]).integers(low, high, shape, np.int32)


def unset(*shape):
    return np.full(shape, -12345, np.int32)


def product(a, b):
    return a.astype(np.float32) @ b.astype(np.float32)


def softmax(x):
    e = np.exp(x.astype(np.float64))
    return e / e.sum(-1, keepdims=True)


@checks("examples.vector_add.add")
def check_add(kernel):
    x = normal(1040)
    y = normal(1040, seed=1)
    out = unwritten(2048)
    kernel[(2,)](x, y, out, 1040)
    np.testing.assert_array_equal(out, np.concatenate([x + y, unwritten(1008)]))


@checks("examples.custom_pass.thirds")
def check_thirds(kernel):
    x = normal(128)
    kernel[(1,)](x)
    assert_near(x, normal(128) / 3, 1e-6)


@checks("examples.softmax.softmax")
def check_softmax(kernel):
    x = normal(2, 1001, dtype=np.float16)
    out = unwritten(2, 1001, dtype=np.float16)
    kernel[(2,)](x, out, 1001, 1001)
    assert_near(out, softmax(x), 1e-3)


@checks("examples.layer_norm.forward")
def check_layer_norm(kernel):
    x = normal(2, 1000)
    w, b = normal(2, 1000, seed=1)
    y = unwritten(2, 1000)
    mean = unwritten(2)
    scale = unwritten(2)
    kernel[(2,)](x, w, b, y, mean, scale, 1000, 1e-5)
    deviation = np.sqrt(x.var(1) + 1e-5)
    assert_near(y, (x - x.mean(1)[:, None]) / deviation[:, None] * w + b, 1e-5)
    assert_near(mean, x.mean(1), 1e-4)
    assert_near(scale, 1 / deviation, 1e-5)


@checks("examples.layer_norm.backward")
def check_layer_norm_backward(kernel):
    x, dy = normal(2, 8, 1000)
    w = normal(1000)
    mean = x.mean(1)
    scale = 1 / x.std(1)
    dx = unwritten(8, 1000)
    dw = np.zeros_like(w)
    db = np.zeros_like(w)
    kernel[(2,)](dy, x, w, mean, scale, dx, dw, db, 8, 1000)
    unit = (x - mean[:, None]) * scale[:, None]
    weighted = dy * w
    slope = weighted - weighted.mean(1)[:, None] - unit * (weighted * unit).mean(1)[:, None]
    assert_near(dx, slope * scale[:, None], 1e-5)
    assert_near(dw, (dy * unit).sum(0), 1e-5)
    assert_near(db, dy.sum(0), 1e-5)


@checks("examples.matmul.matmul")
def check_example_matmul(kernel):
    a = small_integers(144, 272)
    b = small_integers(272, 112)
    c = unwritten(144, 112, dtype=np.float16)
    kernel[(2, 1)](a, b, c, 144, 112, 272)
    np.testing.assert_array_equal(c, product(a, b))


@checks("examples.attention.attention")
def check_attention(kernel):
    q, k, v = normal(3, 256, 64, dtype=np.float16)
    out = unwritten(256, 64, dtype=np.float16)
    kernel[(2, 1)](q, k, v, out, 256, 0.125)
    assert_near(out, softmax(product(q, k.T) * 0.125) @ v, 3e-3)


def check_product(kernel, programs, m, n, k):
    a = small_integers(m, k)
    b = small_integers(k, n)
    c = unwritten(m, n)
    kernel[(programs,)](a, b, c, m, n, k, n)
    np.testing.assert_array_equal(c, product(a, b))


@checks("matmul_pipelined")
@checks("matmul_persistent", "matmul_copying_producer", targets=["sm_90a"])
def check_matmul(kernel):
    check_product(kernel, 8, 200, 80, 136)


@checks("matmul_multicast", targets=["sm_90a"])
def check_multicast(kernel):
    check_product(kernel, 2, 128, 512, 136)


@checks("matmul_int4")
def check_matmul_int4(kernel):
    a = small_integers(16, 256)
    weights = integers(256, 64, low=0, high=16).astype(np.uint8)
    scales = small_integers(2, 64)
    c = unwritten(16, 64)
    kernel[(1,)](a, weights[:, ::2] | weights[:, 1::2] << 4, scales, c, 16, 64, 256)
    np.testing.assert_array_equal(c, product(a, (weights - 8.0) * scales.repeat(128, 0)))


@checks("either_matrix", targets=["sm_90a"])
def check_either_matrix(kernel):
    a = small_integers(2, 64, 192)
    b = small_integers(192, 64)
    out = unwritten(2, 64, 64)
    kernel[(2,)](a[0], a[1], b, out, 192)
    np.testing.assert_array_equal(out, product(a, b))


@checks("doubled_operand", targets=["sm_90a"])
def check_doubled_operand(kernel):
    # Version 1 could refill a slot while it was being read. With two trips, no slot is used twice.
    a = small_integers(64, 128)
    b = small_integers(128, 64)
    out = unwritten(64, 64)
    kernel[(1,)](a, b, out, 128)
    np.testing.assert_array_equal(out, 2 * product(a, b))


@checks("tiles_from_a_counter")
def check_tiles_from_a_counter(kernel):
    a = small_integers(3, 64, 192)
    b = small_integers(192, 64)
    out = unwritten(3, 64, 64)
    counter = np.zeros(1, np.int32)
    kernel[(2,)](a, b, out, counter, 3)
    np.testing.assert_array_equal(out, product(a, b))
    assert counter[0] == 5


@checks("cross_entropy")
def check_cross_entropy(kernel):
    logits = normal(2, 700)
    labels = np.array([3, 699], np.int32)
    loss = unwritten(2)
    kernel[(2,)](logits, labels, loss, 700)
    assert_near(loss, -np.log(softmax(logits)[[0, 1], labels]), 1e-5)


@checks("precisions")
def check_precisions(kernel):
    a, b = normal(2, 16, 16)
    out = unwritten(2, 16, 16)
    kernel[(1,)](a, b, out)
    assert_near(out[0], a @ b, 1e-6)
    assert_near(out[1], a @ b.T, 3e-3)


@checks("eight_bit_dot")
def check_eight_bit_dot(kernel):
    a, b = small_integers(2, 64, 64, dtype=E5M2)
    out = unwritten(64, 64)
    kernel[(1,)](a, b, out)
    np.testing.assert_array_equal(out, product(a, b.T))


@checks("recurrence")
def check_recurrence(kernel):
    x = small_integers(11, 33)
    out = unwritten(11, 32)
    kernel[(1,)](x, out, 11)
    signs = (-1) ** np.arange(11)[:, None]
    np.testing.assert_array_equal(out, signs * np.cumsum(signs * x[:, :32], 0))


@checks("control")
def check_control(kernel):
    x = integers(5, 128)
    out = unset(128)
    kernel[(1,)](x, out, 5)
    total = x.sum(0)
    for row in (4, 2, 0):
        total = 2 * total + row
    for row in range(5):
        total = total ^ np.arange(128) if row % 2 else total + row
    np.testing.assert_array_equal(out, total + 5 + 2 + 1)


@checks("lookups")
def check_lookups(kernel):
    x = normal(64)
    indices = integers(256, low=0, high=64)
    gathered = unwritten(256)
    counts = unset(64)
    kernel[(1,)](x, indices, gathered, counts)
    np.testing.assert_array_equal(gathered, x[indices])
    np.testing.assert_array_equal(counts, np.bincount(indices[:200], minlength=64))


@checks("collectives")
def check_collectives(kernel):
    x = integers(16, 64)
    scans = unset(2, 16, 64)
    rows = unset(2, 16)
    kernel[(1,)](x, scans, rows)
    np.testing.assert_array_equal(scans, [x.cumsum(0), x[:, ::-1].cumsum(1)[:, ::-1]])
    np.testing.assert_array_equal(rows, [x.sum(1), x.argmax(1)])


@checks("atomics")
def check_atomics(kernel):
    x = integers(256, low=-4, high=4)
    was = integers(8, 256, low=-4, high=4)
    cells = was.copy()
    old = unset(256)
    kernel[(1,)](x, cells, old)
    expected = [
        was[0] + x,
        np.minimum(was[1], x),
        np.maximum(was[2], x),
        np.where(np.arange(256) < 100, was[3] & x, was[3]),
        was[4] | x,
        was[5] ^ x,
        x,
        np.where(was[7] == x, x + 10, was[7]),
    ]
    np.testing.assert_array_equal(cells, expected)
    np.testing.assert_array_equal(old, was[0])


@checks("integers")
def check_integers(kernel):
    a = integers(128, low=-20, high=20)
    b = integers(128, low=-10, high=10, seed=1) | 1
    out = unset(7, 128)
    kernel[(1,)](a, b, out)
    expected = [
        np.trunc(a / b),
        np.fmod(a, b),
        (a << 3 | b) ^ (a >> 2 & b),
        (a.view(np.uint32).astype(np.uint64) * b.view(np.uint32) >> 32).astype(np.int32),
        np.where(a <= b, abs(a), np.minimum(a, 7)),
        (a == b) + 2 * (a != 3) + 4 * (a >= b),
        abs(a - b),
    ]
    np.testing.assert_array_equal(out, expected)


@checks("floats")
def check_floats(kernel):
    a, b = normal(2, 128)
    out = unwritten(7, 128)
    kernel[(1,)](a, b, out)
    some = np.where(a > 0, a, np.nan)
    exact = a.astype(np.float64)
    expected = [
        exact * b + a,
        np.maximum(some, b),
        np.fmin(some, b),
        (a.view(np.uint32) & 0xFFFF0000).view(np.float32),
        abs(a),
        exact / b,
        a * b + b,  # rounded twice, since the kernel was saved with fusion off
    ]
    np.testing.assert_array_equal(out, np.array(expected, np.float32))


@checks("accesses")
def check_accesses(kernel):
    x = normal(512)
    out = unwritten(6, 512)
    kernel[(1,)](x, out, 301, 48)
    at = np.arange(512)
    expected = [
        np.select([at < 301, at < 303], [x, -1], np.nan),
        x[at // 4],
        x,
        x[at % 48] + x[at // 48],
        x[3 * (at % 48)],
        x[(80 + at) % 48],
    ]
    np.testing.assert_array_equal(out, expected)


@checks("shapes")
def check_shapes(kernel):
    x = normal(16, 32, 2, dtype=np.float16)
    out = unwritten(32, 2, 16, dtype=np.float16)
    kernel[(1,)](x, out)
    np.testing.assert_array_equal(out, x[:, :, ::-1].transpose(1, 2, 0))


@checks("assembly")
def check_assembly(kernel):
    x = integers(512)
    small = integers(128, 4).astype(np.int8)
    out = unset(512)
    flipped = np.zeros_like(small)
    kernel[(1,)](x, small, out, flipped)
    np.testing.assert_array_equal(out, 2 * (x - np.arange(512)))
    np.testing.assert_array_equal(flipped, small[:, ::-1])


@checks("debugging")
def check_debugging(kernel):
    out = unset(2)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        kernel[(1,)](np.array([26, 43], np.int32), out)
    np.testing.assert_array_equal(out, [27, 44])
    # A GPU prints past Python, and there a failed assertion spoils the context for every later test.
    if backend.uses_simulator():
        assert re.search(r"(?s) decimal: 43.* hexadecimal: 0x0*2b", printed.getvalue())
        with pytest.raises(SimulationError, match="the values must be positive"):
            kernel[(1,)](np.array([26, -1], np.int32), out)


@pytest.fixture(scope="module")
def saved():
    """For each kernel and target, the texts by their file names."""
    stages = defaultdict(dict)
    with tarfile.open(ARCHIVE) as archive:
        for member in archive:
            name, target, stage = member.name.split("/")
            stages[name, target][stage] = archive.extractfile(member).read()
    return dict(stages)


def test_every_saved_kernel_has_a_check(saved):
    assert saved.keys() == CHECKS.keys() >= QUICK


def test_a_stage_from_before_pipelining_is_still_pipelined(saved, tmp_path):
    for stage, text in saved["examples.matmul.matmul", "sm_80"].items():
        (tmp_path / stage).write_bytes(text)
        assert "cp.async" in minitri.compile(tmp_path / stage).asm["ptx"], stage


@pytest.mark.parametrize(
    ("name", "target"), [pytest.param(*case, marks=() if case in QUICK else pytest.mark.slow) for case in CHECKS]
)
def test_every_stage_saved_in_version_1_runs(name, target, saved, tmp_path):
    if target == "sm_90a" and not is_hopper():
        pytest.skip("needs sm_90a")
    ran = set()
    for stage, text in saved[name, target].items():
        path = tmp_path / stage
        path.write_bytes(text)
        try:
            kernel = minitri.compile(path)
            # The PTX ends in a comment that says how to launch it, so stages with the same PTX behave alike.
            if (ptx := kernel.asm["ptx"]) not in ran or path.suffix == ".ptx":
                ran.add(ptx)
                CHECKS[name, target](kernel)
        except Exception as error:
            error.add_note(f"The stage is {path}.")
            raise
