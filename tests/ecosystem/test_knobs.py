"""Each knob has its effect, or refuses to be set."""

import gc
import os

import numpy as np
import pytest
from support.kernels import afresh, put, scale

import minitri
import minitri.language as tl
from minitri import knobs, settings
from minitri.backends.nvidia.compiler import get_ptxas
from minitri.driver import ptxas
from minitri.runtime import compiler


def test_a_knob_follows_its_variable_until_it_is_assigned(monkeypatch):
    monkeypatch.delenv("TRITON_CACHE_DIR", raising=False)
    monkeypatch.setenv("TRITON_HOME", "home")
    assert knobs.cache.dir == os.path.join("home", ".triton", "cache")
    with knobs.cache.scope():
        knobs.cache.home_dir = "other"
        assert knobs.cache.knobs["dump_dir"] == os.path.join("other", ".triton", "dump")
        assert knobs.cache.copy().reset().home_dir == "home" != knobs.cache.home_dir
        knobs.cache.home_dir = knobs.env
        assert knobs.cache.home_dir == "home"


def test_refreshing_makes_a_warm_launch_read_the_variables(monkeypatch):
    kernel, out = afresh(put), minitri.zeros(1)
    kernel[(1,)](out, 2.0)
    monkeypatch.setenv("TRITON_DEBUG", "1")
    assert not kernel[(1,)](out, 2.0).metadata.debug
    knobs.refresh_knobs()
    assert kernel[(1,)](out, 2.0).metadata.debug


def test_the_knobs_that_override_options():
    with knobs.runtime.scope(), knobs.language.scope():
        knobs.runtime.override_arch = "sm86"
        knobs.language.force_disable_fp_fusion = True
        metadata = afresh(put).warmup(np.float32, 2.0, grid=(1,), enable_fp_fusion=True).metadata
    assert (metadata.arch, metadata.enable_fp_fusion) == ("sm_86", False)


def test_always_compile_passes_over_the_disk(fresh_cache, monkeypatch):
    lowered, lower = [], compiler.lower
    monkeypatch.setattr(compiler, "lower", lambda *arguments: lowered.append(1) or lower(*arguments))
    counts = []
    with knobs.compilation.scope():
        for always in (False, False, True):
            knobs.compilation.always_compile = always
            afresh(put).warmup(np.float32, 2.0, grid=(1,))
            counts.append(len(lowered))
    assert counts == [1, 1, 2]


@pytest.mark.skipif(os.name == "nt", reason="needs a shell")
def test_the_ptxas_knob_is_the_assembler_in_use(tmp_path):
    program, before = tmp_path / "ptxas", ptxas.find()
    program.write_text("#!/bin/sh\necho 'Cuda compilation tools, release 14.1, V14.1.7'\n")
    program.chmod(0o755)
    with knobs.nvidia.scope():
        knobs.nvidia.ptxas = str(program)
        assert ptxas.find().path == program and get_ptxas(100) == knobs.NvidiaTool(str(program), "14.1")
    assert ptxas.find() == before
    with settings.override(ptxas="none"), pytest.raises(RuntimeError, match="no working ptxas"):
        get_ptxas(90)


@pytest.mark.parametrize(
    ("group", "name"), [(knobs.runtime, "add_stages_inspection_hook"), (knobs.compilation, "instrumentation_mode")]
)
def test_a_knob_that_cannot_work_is_refused_by_name(group, name):
    with group.scope(), pytest.raises(NotImplementedError, match=f"`{name}` is not supported"):
        setattr(group, name, getattr(group, name))
        setattr(group, name, "anything")
    assert not getattr(group, name)


def test_the_unload_hook_is_told_of_a_kernel_that_is_dropped():
    kernel, out, seen = afresh(put), minitri.zeros(1), []
    gc.collect()
    with knobs.runtime.scope():
        knobs.runtime.kernel_unload_hook = lambda module, function, name, files, key: seen.append((name, key))
        key = kernel[(1,)](out, 2.0).hash
        gc.collect()
        assert not seen
        del kernel
        gc.collect()
    assert seen == [("put", key)]


def test_the_tuners_listener_is_told_of_each_choice(mock_gpu, fresh_cache):
    configs = [minitri.Config({"BLOCK": block}) for block in (64, 128)]
    times, heard, x = iter([2.0, 1.0]), [], minitri.zeros(64)
    with knobs.autotuning.scope():
        knobs.autotuning.listener = lambda **told: heard.append(told)
        for _ in range(2):
            tuned = minitri.autotune(configs, ["n"], do_bench=lambda call, quantiles: [next(times)])(afresh(scale))
            tuned[(1,)](x, x, 64, 2.0)
            tuned[(1,)](x, x, 64, 2.0)
    timed, recalled = heard
    assert timed["configs_timings"] == {configs[0]: [2.0], configs[1]: [1.0]} and timed["duration"] > 0
    assert timed["best_config"] == recalled["best_config"] == configs[1] and recalled["fn"] is tuned.fn
    assert (timed["cache_hit"], recalled["cache_hit"], recalled["duration"], timed["key"][0]) == (False, True, None, 64)


@pytest.mark.parametrize("keyword", ["key", "reset_to_zero", "restore_value"])
def test_the_tuner_warns_of_a_name_that_is_no_parameter(keyword):
    with pytest.warns(UserWarning, match=f"`{keyword}` names 'size', but the parameters of scale are x_ptr, out_ptr"):
        minitri.autotune([], **{"key": [], keyword: ["x_ptr", "size"]})(scale)


def test_a_constexpr_cannot_go_unspecialised():
    @minitri.jit(do_not_specialize=["N"])
    def kernel(N: tl.constexpr):
        pass

    with pytest.raises(minitri.CompilationError, match="`N` is a constexpr.*do_not_specialize"):
        kernel[(1,)](5)
