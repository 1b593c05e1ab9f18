"""`atomic_load`, `atomic_store` and `atomic_poll`, by which programs hand data to each other."""

import re

import numpy as np
import pytest
from lang.building import NUMPY_TYPES, assert_same, compute, kernel_of, sample
from support.arrays import each_target

import minitri
import minitri.language as tl
from minitri.errors import CompilationError

i32 = np.int32


@pytest.mark.parametrize("size", [8, 512])
@pytest.mark.parametrize("dtype", NUMPY_TYPES.values())
def test_every_type_is_loaded_and_stored_under_a_mask(dtype, size):
    body = f"""
        at = tl.arange(0, {size})
        tl.atomic_store(q + at, tl.atomic_load(p + at, at % 3 != 0), at % 5 != 0)
        (q + {size}).atomic_store((p + 1).atomic_load(sem="relaxed"), sem="relaxed")
    """
    x, out = sample(size, i32, -4, 4).astype(dtype), np.ones(size + 1, dtype)
    ptx = kernel_of("p, q", body)[(1,)](x, out).asm["ptx"]
    at = np.arange(size)
    expected = np.r_[x, x[1:2]]
    expected[:size][at % 3 == 0] = 0
    expected[:size][at % 5 == 0] = 1
    assert_same(out, expected)
    assert set(re.findall(r"\b(?:ld|st)\.\S*global\.(\S+)", ptx)) == {f"b{8 * x.itemsize}"}


def test_a_loaded_byte_keeps_its_sign():
    assert_same(compute("tl.atomic_load(x_ptr).to(tl.int32)", x=np.int8(-3)), i32(-3))


def test_the_order_and_the_scope_reach_the_instruction():
    kernel = kernel_of("p: tl.const, q", "tl.atomic_store(q, tl.atomic_load(p, scope='sys'), scope='cta')")
    ptx = kernel[(1,)](i32([1]), i32([0])).asm["ptx"]
    assert re.findall(r"\S+\.global\.b32", ptx) == ["ld.acquire.sys.global.b32", "st.release.cta.global.b32"]


def test_a_program_sees_its_own_atomic_stores_in_order():
    body = """
        at = tl.arange(0, 512)
        tl.atomic_store(p + at, -1, sem="relaxed")
        tl.atomic_store(p + 511 - at, at, sem="relaxed")
        tl.store(q + at, tl.atomic_load(p + at, sem="relaxed"))
    """
    out = np.zeros(512, i32)
    compiled = kernel_of("p, q", body)[(1,)](np.zeros(512, i32), out)
    assert_same(out, np.arange(512, dtype=i32)[::-1])
    assert compiled.asm["ptx"].count("bar.sync") >= 2


@minitri.jit
def relay(data_ptr, flags_ptr, FLAGS: tl.constexpr, WAIT: tl.constexpr):
    """Each program waits for the one after it, and adds one to its data, which it reads through other threads."""
    me = tl.program_id(0)
    at = tl.arange(0, 512)
    flags = flags_ptr + me * FLAGS + (tl.arange(0, FLAGS) if FLAGS > 1 else 0)
    if me < tl.num_programs(0) - 1:
        if WAIT == "poll":
            (flags + FLAGS).atomic_poll(me + 2)
        else:
            while tl.min(tl.atomic_load(flags + FLAGS)) == 0:
                pass
    tl.store(data_ptr + me * 512 + at, tl.load(data_ptr + (me + 1) * 512 + 511 - at) + 1)
    tl.atomic_store(flags, me + 1)


@each_target
@pytest.mark.parametrize("wait", ["poll", "load"])
@pytest.mark.parametrize(("flags", "dtype"), [(1, i32), (1, np.int64), (4, np.int16), (256, np.uint32)])
def test_data_is_handed_from_program_to_program(flags, dtype, wait, arch):
    data = np.zeros((4, 512), i32)
    data[3] = np.arange(512)
    compiled = relay[(3,)](data, np.zeros(3 * flags, dtype), flags, wait, arch=arch)
    assert_same(data[0], data[3][::-1] + 3)
    assert "waits=True" in compiled.asm["ttgir"]


@pytest.mark.parametrize("timeout", ["0", "2000", "n"])
def test_a_poll_gives_false_where_time_runs_out(timeout):
    x = i32([5, 0, 5, 1] * 64)
    text = f"""
    at = tl.arange(0, 256)
    some = tl.atomic_poll(x_ptr + at, 5, timeout_ns={timeout})
    every = tl.atomic_poll(x_ptr + at, x, "relaxed", "sys", {timeout})
    some, every, tl.atomic_poll(x_ptr, 5, timeout_ns={timeout}), tl.atomic_poll(x_ptr, 0, timeout_ns={timeout})
    """
    assert_same(compute(text, x=x, n=i32(500)), [x == 5, np.ones(256, bool), True, False])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("tl.atomic_load(n)", "`atomic_load` needs a pointer"),
        ("tl.atomic_load(n_ptr, sem='release')", "`sem` must be one of 'acquire', 'relaxed'"),
        ("tl.atomic_load(n_ptr, tl.arange(0, 2) > 0)", "a mask of shape .2. does not fit"),
        ("tl.atomic_store(n_ptr, 1, sem='acquire')", "`sem` must be one of 'release', 'relaxed'"),
        ("tl.atomic_store(n_ptr, tl.arange(0, 2))", "a value of shape .2. does not fit"),
        ("tl.atomic_poll(n, 1)", "`atomic_poll` needs a pointer"),
        ("tl.atomic_poll(x_ptr, 1)", "integers of 16, 32 or 64 bits, not fp32"),
        ("tl.atomic_poll(n_ptr, 1, sem='acq_rel')", "`sem` must be one of 'acquire', 'relaxed'"),
        ("tl.atomic_poll(n_ptr, 1, timeout_ns=-1)", "must not be negative"),
        ("tl.atomic_poll(n_ptr, 1, timeout_ns=x)", "must be an integer, not fp32"),
    ],
)
def test_mistakes(text, cause):
    with pytest.raises(CompilationError, match=cause) as caught:
        compute(f"{text}\nn", n=i32(1), x=np.float32(1))
    assert text in str(caught.value)
