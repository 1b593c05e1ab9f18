"""Compiling ahead of the first launch: in an executor, and from the data that a hook was given."""

import collections
import enum
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.kernels import afresh, put, scale

import minitri
import minitri.language as tl
from minitri import knobs, settings
from minitri.tools.tensor_descriptor import TensorDescriptor


@pytest.fixture
def pool():
    with ThreadPoolExecutor(1) as executor:
        yield executor


@pytest.mark.parametrize("jobs", [1, 4])
def test_a_warm_up_returns_before_its_kernel_is_compiled(pool, jobs, fresh_cache):
    kernel, x, y, go = afresh(scale), np.ones(64, np.float32), np.ones(64, np.float32), threading.Event()
    pool.submit(go.wait, 60)
    with settings.override(compile_jobs=jobs), minitri.AsyncCompileMode(pool):
        futures = [kernel.warmup(x, x, 64, 2.0, block, grid=(1,)) for block in (64, 128, 64)]
        assert not kernel.compiled and futures[0] is futures[2] and isinstance(futures[1], minitri.FutureKernel)
        go.set()
    assert len(kernel.compiled) == 2 and futures[1].metadata.name == "scale"
    with knobs.runtime.scope():
        knobs.runtime.jit_cache_hook = lambda **_: pytest.fail("it was compiled again")
        kernel[(1,)](x, y, 64, 2.0, 64)
        futures[1][(1,)](y, x, 64, 3.0)
    assert (x == 6).all()


def test_launches_and_tuning_do_not_wait_for_the_executor(pool):
    configs = [minitri.Config({"BLOCK": block}) for block in (64, 128)]
    tuned = minitri.autotune(configs, ["n"], do_bench=lambda call, quantiles: [1.0] * 3)(afresh(scale))
    x, go = np.ones(64, np.float32), threading.Event()
    waiting = pool.submit(go.wait, 60)
    with minitri.AsyncCompileMode(pool):
        tuned[(1,)](x, x, 64, 2.0)
        assert (x == 2).all() and not waiting.done()
        go.set()


@minitri.jit
def picky(N: tl.constexpr):
    tl.static_assert(N < 4, "too many")


def test_an_error_comes_at_the_end_of_the_block_unless_it_is_ignored(pool):
    with pytest.raises(minitri.CompilationError, match="too many"), minitri.AsyncCompileMode(pool):
        bad, good = (picky.warmup(n, grid=(1,)) for n in (5, 3))
    assert good.result() is picky.warmup(3, grid=(1,)) and bad.result(ignore_errors=True) is None
    with minitri.AsyncCompileMode(pool, ignore_errors=True):
        bad = picky.warmup(6, grid=(1,))
        with pytest.raises(RuntimeError, match="already active"), minitri.AsyncCompileMode(pool):
            pass
    with pytest.raises(minitri.CompilationError, match="too many"):
        bad.result()


class Side(enum.Enum):
    LEFT = 1


Pair = collections.namedtuple("Pair", "first second")


@minitri.jit
def twice(x):
    return 2 * x


@minitri.jit
def varied(out, box, pair, nothing, helper, KIND: tl.constexpr, SIDE: tl.constexpr, SHAPE: tl.constexpr):
    values = helper(box.load([0]).to(KIND)) + pair.first + pair.second + SIDE.value + SHAPE[1]
    tl.store(out + tl.arange(0, 16), values)


def specialization_data(launch):
    seen = []
    with knobs.runtime.scope():
        knobs.runtime.jit_cache_hook = lambda *, compile, **_: seen.append(compile["specialization_data"])
        launch()
    return seen[0]


def test_a_preloaded_kernel_is_the_one_that_a_launch_takes(pool):
    out = minitri.zeros(16)
    box = TensorDescriptor.from_tensor(minitri.to_device(np.ones(12, np.float32)), [16], "nan", round_f32_to_tf32=True)
    arguments = out, box, Pair(1, 0.5), None, twice, tl.float16, Side.LEFT, (2, 3)
    options = {"num_warps": 2, "disable": ["licm"], "enable_fp_fusion": False, "schedule": minitri.Schedule()}
    data = specialization_data(lambda: afresh(varied).warmup(*arguments, grid=(1,), **options))
    kernel = afresh(varied)
    preloaded = kernel.preload(data)
    assert kernel[(1,)](*arguments, **options) is preloaded and len(kernel.compiled) == 1
    np.testing.assert_array_equal(out.numpy(), [7.5] * 12 + [np.nan] * 4)
    with minitri.AsyncCompileMode(pool):
        assert afresh(varied).preload(data).hash == preloaded.hash


def test_data_for_something_else_is_refused():
    data = specialization_data(lambda: afresh(put).warmup(np.int32, 2, grid=(1,)))
    with pytest.raises(RuntimeError, match="is for support.kernels.put, and not for support.kernels.scale"):
        scale.preload(data)
    with pytest.raises(RuntimeError, match="is for .*'arch': 11"):
        put.preload(json.dumps(json.loads(data) | {"target": {"arch": 11}}))
    unknown = {"constant_keys": [[1]], "constant_vals": [{"definition": "antigravity:fly"}]}
    with pytest.raises(RuntimeError, match="antigravity:fly, which is not in a module that was imported"):
        put.preload(json.dumps(json.loads(data) | unknown))


def test_a_constant_that_cannot_be_written_gives_no_data():
    @minitri.jit
    def kernel(THING: tl.constexpr):
        pass

    assert specialization_data(lambda: kernel[(1,)](object())) is None
