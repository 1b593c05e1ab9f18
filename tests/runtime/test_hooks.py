"""The hooks that watch compiling and loading."""

import numpy as np
import pytest
from support.kernels import afresh

import minitri
import minitri.language as tl
from minitri import knobs


@minitri.jit
def put(out_ptr, VALUE: tl.constexpr):
    tl.store(out_ptr, VALUE)


def test_each_variant_is_reported_once_and_in_order():
    kernel, out, events = afresh(put), np.zeros(1, np.int32), []
    with knobs.runtime.scope():
        knobs.runtime.jit_cache_hook = lambda *, compile, **_: events.append(compile["constants"])
        knobs.runtime.jit_post_compile_hook = lambda *, fn, repr, **_: events.append((fn.jit_function, repr))
        knobs.runtime.kernel_load_start_hook = lambda module, function, name, files, key: events.append(name)
        knobs.runtime.kernel_load_end_hook = lambda module, function, name, files, key: events.append(key)
        compiled = [kernel[(1,)](out, value, num_warps=2) for value in (5, 5, 6)]
    assert out[0] == 6
    assert events[0::4] == [{(1,): 5}, {(1,): 6}]
    assert events[1][0] is kernel and events[1][1].startswith("put[num_warps=2")
    assert events[1][1].endswith("(out_ptr: *i32, VALUE: constexpr)")
    assert events[2::4] == ["put", "put"] and events[3::4] == [compiled[0].hash, compiled[2].hash]


def test_a_hook_that_would_cancel_a_launch_is_refused():
    out = np.zeros(1, np.int32)
    with knobs.runtime.scope(), pytest.raises(NotImplementedError, match="cannot cancel"):
        knobs.runtime.jit_cache_hook = lambda **_: True
        afresh(put)[(1,)](out, 5)
    assert out[0] == 0
