"""Warp-specialised kernels known to be right give right answers, and fail without one of their waits."""

import math
import re
import struct

import numpy as np
import pytest
from sim import attention_ptx, gemm_ptx
from sim.harness import mapped, random, relative_error
from sim.hopper import tensor_map

from minitri.sim import Checks, Kernel, Memory, SimulationError

ALL = Checks.all()


def gemm_error(ptx, blocks=2, checks=ALL):
    m, n, k = 256, 512, 320
    a, b, c = (random(*shape, dtype=np.float16) for shape in [(m, k), (k, n), (m, n)])
    memory = Memory()
    at = [mapped(memory, x) for x in (a, b, c)]
    params = b"".join(map(tensor_map, at, (a, b, c), (128, 64, 64))) + struct.pack("2Q3I", *at[:2], m, n, k)
    Kernel(ptx).launch(memory, (blocks, 1, 1), 384, gemm_ptx.SHARED_BYTES, params, checks, seed=1)
    return relative_error(c, a.astype(float) @ b.astype(float))


def attention_error(ptx):
    q, k, v, out = (random(384, 128, dtype=np.float16) for _ in range(4))
    memory = Memory()
    at = [mapped(memory, x) for x in (q, k, v, out)]
    params = b"".join(tensor_map(address, q, 128) for address in at[:3])
    params += struct.pack("4QIf", *at, 384, 128**-0.5 / math.log(2))
    Kernel(ptx).launch(memory, (3, 1, 1), 384, attention_ptx.SHARED_BYTES, params, ALL, seed=1)
    e = np.exp(q.astype(float) @ k.astype(float).T * 128**-0.5)
    return relative_error(out, e / e.sum(1, keepdims=True) @ v)


@pytest.mark.parametrize("variant", gemm_ptx.VARIANTS)
def test_gemm(variant):
    load, cluster, persistent = gemm_ptx.VARIANTS[variant]
    assert gemm_error(gemm_ptx.gemm(load, cluster), 2 if persistent else 4) < 1e-3


@pytest.mark.parametrize("variant", attention_ptx.VARIANTS)
def test_attention(variant):
    assert attention_error(attention_ptx.attention(*attention_ptx.VARIANTS[variant])) < 1e-3


def edited(ptx, pattern, replacement=""):
    ptx, count = re.subn(pattern, replacement, ptx)
    assert count
    return ptx


GEMM_FAULTS = {
    "no wait for a full stage": ("cp.async", r"WAIT_FULL:[^;]*;[^;]*;", "", "async", "write of a cp.async"),
    "no wait for TMA": ("tma", r"WAIT_FULL:[^;]*;[^;]*;", "", "async", "write of a bulk copy"),
    "no wait for an empty stage": ("cp.async", r"WAIT_EMPTY:[^;]*;[^;]*;", "", "async", "does not wait"),
    "stage released while in use": ("tma", r"aligned 1;", "aligned 2;", "async", "read of a wgmma"),
    "accumulators read in flight": ("tma", r"wait_group.sync.aligned 0;", "fence.sync.aligned;", "async", "%acc"),
    "no wgmma commit": ("tma", r"wgmma.commit_group[^;]*;", "", "async", "wgmma"),
    "no wgmma fence": ("tma", r"wgmma.fence[^;]*;", "", "async", "wgmma.fence"),
    "no proxy fence after cp.async": ("cp.async", r"(WAIT_FULL;)\s*fence[^;]*;", r"\1", "proxy", "cp.async"),
    "no proxy fence after stmatrix": ("tma", r"fence.proxy[^;]*;", "", "proxy", "a store"),
    "no barrier before the bulk store": ("tma", r"(shared::cta;)\s*bar.sync[^;]*;", r"\1", "race", "a store"),
    "no wait for the bulk store": ("tma", r"@%leader \S*wait_group.read 1;", "", "async", "read of a bulk copy"),
    "no barrier after that wait": ("tma", r"(read 1;)\s*bar.sync[^;]*;", r"\1", "race", "read of a bulk copy"),
    "exit during a bulk store": ("tma", r"@%leader \S*wait_group 0;", "", "async", "exits"),
    "no barrier after mbarrier.init": ("tma", r"bar.sync 0;", "", "race", "mbarrier.init"),
    "stages never released": ("tma", r"@%p mbarrier.arrive[^;]*;", "", "deadlock", "try_wait"),
    "too many bytes expected": ("tma", r"\], 49152;", "], 49168;", "deadlock", "try_wait"),
    "too few bytes expected": ("tma", r"\], 49152;", "], 16384;", "async", "write of a bulk copy"),
    "accumulators never set": (
        "tma",
        r"(?s)mov.f32 %acc0,.*?;|(?<=%dB, )%p(?=,)",
        lambda m: "1"[len(m[0]) > 2 :],
        "poison",
        "bulk",
    ),
}


@pytest.mark.parametrize("fault", GEMM_FAULTS)
def test_gemm_fault_is_found(fault):
    load, pattern, replacement, kind, words = GEMM_FAULTS[fault]
    with pytest.raises(SimulationError, match=words) as error:
        gemm_error(edited(gemm_ptx.gemm(load, 1), pattern, replacement))
    assert error.value.kind == kind


def test_proxy_fence_check_can_be_switched_off():
    ptx = edited(gemm_ptx.gemm("cp.async", 1), r"fence.proxy[^;]*;")
    assert gemm_error(ptx, checks=Checks(proxy_fences=False)) < 1e-3


def test_gemm_without_checks():
    assert gemm_error(gemm_ptx.gemm("cp.async", 1), checks=Checks.none()) < 1e-3


@pytest.mark.parametrize(
    ("pattern", "replacement", "kind", "words"),
    [
        (r"aligned 1;", "aligned 2;", "async", "%s0"),
        (r"(%decay1, %f0;)\s*wgmma.wait_group[^;]*;(\s*@%first)", r"\1\2", "async", "wgmma"),
        (r"@%p bar.arrive 1, 256;", "", "deadlock", "bar.sync"),
    ],
)
def test_attention_fault_is_found(pattern, replacement, kind, words):
    with pytest.raises(SimulationError, match=words) as error:
        attention_error(edited(attention_ptx.attention("tma", True, True), pattern, replacement))
    assert error.value.kind == kind
