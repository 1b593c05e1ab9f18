"""The internals of Triton 3.9 that libraries drive: its caches, the binder, Gluon's modules and the NVIDIA back end."""

import importlib.util
import multiprocessing
import os

import numpy as np
import pytest
from support.kernels import afresh, put, run_aliased, run_python

import minitri
import minitri.language as tl
from minitri import knobs
from minitri.backends.nvidia import compiler, driver
from minitri.compat.triton.binder import compile_packed, pack_args
from minitri.compat.triton.device_caches import create_binder
from minitri.compiler import ASTSource, max_shared_mem
from minitri.driver import ptxas
from minitri.driver.backend import current_device
from minitri.driver.toolkit import find_tool
from minitri.runtime.compiler import Request
from minitri.tools import disasm

KERNEL = """
    import gc, numpy as np, pytest, triton, triton.language as tl
    from triton.runtime.jit import compute_cache_key
    from triton.tools.tensor_descriptor import TensorDescriptor

    @triton.jit
    def kernel(out, box, pair, factor, BLOCK: tl.constexpr):
        at = tl.arange(0, BLOCK)
        tl.store(out + at, box.load([0]) * factor + pair[0], mask=at < pair[1])

    out = triton.zeros(16)
    box = TensorDescriptor.from_tensor(triton.to_device(np.ones(12, np.float32)), [16], padding="nan")
    compiled = []
    triton.knobs.runtime.jit_post_compile_hook = lambda *, key, **_: compiled.append(key)
"""


def test_what_is_compiled_in_tritons_steps_is_what_a_launch_finds(tmp_path):
    text = """
    cache, keys, target, backend, binder = kernel.device_caches[0]
    bound, specialization, options = binder(out, box, (1, 8), 2.0, BLOCK=16, num_warps=2)
    print(list(bound), specialization[0], specialization[2:], sep="\\n")
    key = compute_cache_key(keys, specialization, options)
    assert key not in cache and key == compute_cache_key(keys, specialization, {"num_warps": 2, "debug": False})
    assert key != compute_cache_key(keys, specialization, {})
    options, *source = kernel._pack_args(backend, {"num_warps": 2}, bound, specialization, options)
    made = kernel.compile(kernel.ASTSource(kernel, *source), target=target, options=vars(options))
    assert kernel[(1,)](out, box, (1, 8), 2.0, 16, num_warps=2) is made is cache[key] and compiled == [key]
    print(out.numpy().tolist() == [3] * 8 + [0] * 8, made.metadata.num_warps)
    """
    assert run_aliased(tmp_path, KERNEL + text) == [
        "['out', 'box', 'pair', 'factor', 'BLOCK']",
        "('*fp32', 'D')",
        "[(('constexpr', 'i32'), (1, 'D8')), ('fp32', None), ('constexpr', 16)]",
        "True 2",
    ]


def test_device_caches_show_and_drop_the_kernels_of_launches(tmp_path):
    text = """
    assert not kernel.device_caches
    launch = lambda warps: kernel[(1,)](out, box, (1, 8), 2.0, 16, num_warps=warps)
    first, second = launch(1), launch(2)
    ((cache, *_),) = kernel.device_caches.values()
    assert dict(cache) == dict(zip(compiled, (first, second))) and launch(1) is first
    del cache[compiled[0]]
    assert launch(1) is not first and launch(2) is second
    with pytest.raises(NotImplementedError, match="only kernels compiled from kernel"):
        cache["another"] = first
    kernel.device_caches.clear()
    assert not cache and launch(2) is not second
    with pytest.raises(NotImplementedError, match="`packed_metadata` of kernel cannot be changed"):
        second.packed_metadata = 2, 4, 0
    second.packed_metadata = second.packed_metadata
    print(len(compiled), len(cache))
    """
    assert run_aliased(tmp_path, KERNEL + text) == ["4 1"]


def test_a_compiled_kernel_takes_its_arguments_with_or_without_the_constexprs(tmp_path):
    text = """
        import pytest, triton, triton.language as tl

        @triton.jit
        def kernel(out, A: tl.constexpr, B: tl.constexpr, n, step, C: tl.constexpr):
            tl.store(out, A + B + C + 100 * n + 10 * step)

        out = triton.zeros(1, "int32")
        compiled = kernel[(1,)](out, 1, 2, 3, 1, 4)
        for arguments in [(5, 1), (6, 1), (1, 2, 7, 1, 4), (5, 2), (1, 2, 8, 1), (9, 1)]:
            compiled[(1,)](out, *arguments)
            print(out.numpy()[0])
        with pytest.raises(TypeError, match="missing the argument 'step'"):
            compiled[(1,)](out, 1, 2, 3)
    """
    assert run_aliased(tmp_path, text) == ["517", "617", "717", "527", "817", "917"]


def test_gluon_runs_under_tritons_names(tmp_path):
    text = """
        import numpy as np, pytest, triton, triton.language as tl
        from triton.experimental import gluon
        from triton.experimental.gluon import language as gl
        from triton.experimental.gluon.language.amd.cdna4 import async_copy
        from triton.experimental.gluon.language.nvidia.blackwell import TensorMemoryLayout, mbarrier, tma
        from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

        LAYOUT = gl.constexpr(gl.BlockedLayout([1], [32], [4], [0]))

        @triton.autotune([triton.Config({"N": 128}), triton.Config({"N": 256})], key=[])
        @gluon.jit(do_not_specialize=["box"])
        def kernel(box: tma.tensor_descriptor, out, N: gl.constexpr):
            at = gl.arange(0, N, LAYOUT)
            gl.store(out + at, at + box.shape[0], at < 2)

        @triton.jit
        def mixed(out):
            tl.store(out + gl.arange(0, 4), 1)

        x = np.zeros(8, np.float32)
        box = TensorDescriptor.from_tensor(x, [8], gl.NVMMASharedLayout.get_default_for([8], gl.float32))
        assert gl.float32 is tl.float32 and kernel.fn.is_gluon() and not mixed.is_gluon() and kernel.fn.cache_key
        kernel[(1,)](box, x)
        print(x[:3])
        with pytest.raises(triton.CompilationError) as refusal:
            mixed[(1,)](x)
        print(refusal.value.error_message)
    """
    assert run_aliased(tmp_path, text) == [
        "[8. 9. 0.]",
        "this is part of Gluon, so the kernel must be marked `@gluon.jit`",
    ]


def test_a_missing_module_is_named_as_it_was_asked_for(tmp_path):
    text = """
        for name in ("triton._C.libtriton.llvm", "triton.experimental.gluon.language.intel", "triton.profiler"):
            try:
                __import__(name)
            except ModuleNotFoundError as error:
                print(error.name == name)
    """
    assert run_aliased(tmp_path, text) == ["True"] * 3


def test_a_builtin_can_assert_without_debug(tmp_path):
    text = """
        import pytest, triton, triton.language as tl

        @tl.core.builtin
        def fail(message, _semantic=None):
            _semantic.builder.create_assert(_semantic.to_tensor(False).handle, message.value)

        @triton.jit
        def kernel(n):
            if n > 4:
                fail("too many")

        print(kernel[(1,)](3).metadata.debug)
        with pytest.raises(Exception, match="too many"):
            kernel[(1,)](5)
    """
    assert run_aliased(tmp_path, text) == ["False"]


FACTS = """
    import triton, triton.language as tl
    from triton.backends.nvidia import compiler, driver
    from triton.runtime import cache, jit

    print(sorted(jit.type_canonicalisation_dict.items()))
    print([compiler.ptx_get_version(each) for each in ("10.2", "11.8", "12.5", "12.6", "12.9")])
    print([driver.ty_to_cpp(each) for each in ("*fp16", "i1", "u1", "i8", "u16", "i64", "bf16", "f32", "nvTmaDesc")])
    print(jit.find_paths_if([1, (2, [3])], lambda path, x: x > 1), jit.get_iterable_path([1, (2, [3])], (1, 1, 0)))
    print(cache._base32("0123456789abcdef"), triton.testing._summarize_statistics([4.0, 1.0, 2.0], [0.25, 1], "mean"))
    print([compiler.min_dot_size(None)(each, each) for each in (tl.int8, tl.bfloat16)])
"""


@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")
def test_the_helpers_answer_as_tritons_own_do(tmp_path):
    ours = run_aliased(tmp_path, FACTS)
    assert ours == run_python(tmp_path / "script.py")[0].splitlines() and len(ours) == 6


def test_the_back_end_describes_this_installation():
    assert compiler.ptx_get_version("13.2") == 92 and compiler.min_dot_size(None)(tl.float32, tl.float32) == (1, 1, 8)
    assert compiler.CUDAOptions(num_warps=8).num_stages == 3 and compiler.sm_arch_from_capability(90) == "sm_90a"
    with minitri.settings.override(arch=""):  # the simulator would stand for a GPU of the suite's target
        assert max_shared_mem(0) == current_device().properties.shared_limit
    with pytest.raises(NotImplementedError, match="make_tensordesc_arg"):
        driver.make_tensordesc_arg(None, {}, None)


@pytest.mark.skipif(not ptxas.find(), reason="needs ptxas")
def test_a_cubin_is_disassembled_by_function(tmp_path, monkeypatch):
    if find_tool("nvdisasm") is None:
        triton = importlib.util.find_spec("triton") or pytest.skip("needs nvdisasm")
        monkeypatch.setenv("CUDA_HOME", os.path.join(os.path.dirname(triton.origin), "backends", "nvidia"))
    assert knobs.nvidia.nvdisasm.path == find_tool("nvdisasm")
    bodies = {"quits": "ret;", "fails": "trap;"}
    entries = "".join(f".visible .entry {name}() {{ {body} }}\n" for name, body in bodies.items())
    cubin = ptxas.find().assemble(f".version 8.0\n.target sm_80\n.address_size 64\n{entries}", "sm_80").cubin
    (tmp_path / "two.cubin").write_bytes(cubin)
    texts = [disasm.extract(tmp_path / "two.cubin", name) for name in bodies]
    assert [(text.split()[0], "BPT.TRAP" in text) for text in texts] == [
        ("Function:quits", False),
        ("Function:fails", True),
    ]
    kernel = afresh(put).warmup(np.int32, 2, grid=(1,), arch="sm_80")
    assert disasm.get_sass(kernel.asm["cubin"]) == kernel.asm["sass"]
    with pytest.raises(ValueError, match="no function 'other'"):
        disasm.get_sass(cubin, "other")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_that_was_forked_after_a_launch_can_compile_for_its_parent(mock_gpu, fresh_cache, monkeypatch):
    """Helion's tuner does so. The child must leave the GPU alone, and the kernel comes back through the disk."""
    kernel, out = afresh(put), minitri.zeros(1)
    kernel[(1,)](out, 2.0)
    *_, target, backend, binder = create_binder(kernel)
    options, *source = pack_args(kernel, backend, {}, *binder(out, 3.0, num_warps=2))
    child = multiprocessing.get_context("fork").Process(
        target=compile_packed, args=(ASTSource(kernel, *source), target, vars(options))
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0
    monkeypatch.setattr(Request, "lower", lambda _: pytest.fail("it was compiled again"))
    kernel[(1,)](out, 3.0, num_warps=2)
    assert out.numpy()[0] == 3
