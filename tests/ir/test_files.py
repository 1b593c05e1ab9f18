"""`minitri.compile` of a file: each stage can be saved, edited and run."""

import re
from pathlib import Path

import numpy as np
import pytest
from support.arrays import assert_near, each_target, is_hopper, normal, small_integers, unwritten
from support.kernels import scale

import minitri
from bench import kernels
from minitri.errors import IRError, TritonError

SAVED = Path(__file__).parent / "version1"


def compiled(path, text, **keywords):
    path.write_text(text)
    return minitri.compile(str(path), **keywords)


@each_target
def test_a_matmul_goes_on_from_every_stage(arch, tmp_path):
    m, n, k = 72, 80, 136
    a, b, c = small_integers(m, k), small_integers(k, n), unwritten(m, n)
    explanation = kernels.matmul.explain(a, b, c, m, n, k, n, 1, 64, 64, 32, grid=(4,), arch=arch)
    stages = {f"{at}.ir": step.ir for at, step in enumerate(explanation.passes) if step.changed}
    ran = set()
    for name, text in (stages | {"last.ptx": explanation.ptx}).items():
        kernel = compiled(tmp_path / name, text)
        if (ptx := re.sub(r"%\w+", "%", kernel.program.ptx)) not in ran or name.endswith("ptx"):
            ran.add(ptx)
            c[:] = np.nan
            kernel[(4,)](a, b, c, m, n, k, n)
            np.testing.assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32), name)


@pytest.mark.parametrize(
    ("stage", "old", "new"),
    [("ttir", r"mul(?=.*f32)", "add"), ("ttgir", r"mul(?=.*f32)", "add"), ("ptx", r"mul(?=(\.rn)?\.f32)", "add")],
)
@pytest.mark.usefixtures("warps_as_given")
def test_an_edit_takes_effect(stage, old, new, tmp_path):
    x, out, path = normal(256), unwritten(256), tmp_path / f"scale.{stage}"
    text = scale[(2,)](x, out, 256, 3.0).asm[stage]
    assert compiled(path, text).asm["ptx"] == scale[(2,)](x, out, 256, 3.0).asm["ptx"]
    compiled(path, re.sub(old, new, text))[(2,)](x, out, 256, 3.0)
    np.testing.assert_array_equal(out, x + 3)


def test_only_early_ir_can_be_compiled_for_other_arguments(tmp_path):
    x, out = normal(1024), unwritten(1024)
    asm = scale[(1,)](x, out, 1024, 3.0, 1024).asm
    early = compiled(tmp_path / "early.ir", asm["ttir"], options={"num_warps": 2}, target="sm_80")
    early[(1,)](x[1:], out, 1023, 2.0)
    np.testing.assert_array_equal(out[:-1], 2 * x[1:])
    assert (early.metadata.threads, early.metadata.arch) == (64, "sm_80")
    for name, stage in (("late.ir", "ttgir"), ("late.ptx", "ptx")):
        with pytest.raises(TritonError, match="compiled for `x_ptr` a multiple of 16"):
            compiled(tmp_path / name, asm[stage])[(1,)](x[1:], out, 1023, 2.0)
        with pytest.raises(ValueError, match="too late to change num_warps"):
            compiled(tmp_path / name, asm[stage], options={"num_warps": 2})


def test_only_ir_can_be_explained():
    assert minitri.compile(SAVED / "softmax.tile.ir").explain()["coalesce"].changed
    with pytest.raises(ValueError, match="read from a file of PTX"):
        minitri.compile(SAVED / "softmax.ptx").explain()


def test_a_broken_assumption_is_an_error(tmp_path):
    x, y, w, dw = normal(8, 1024), unwritten(8, 1024), normal(1024), np.zeros(1024, np.float32)
    original = kernels.rms_norm_backward[(1,)](x, x, w, y, dw, 8, 1024, 1e-5, 1024)
    assert original.program.disjoint
    with pytest.raises(TritonError, match="an assumption of `[a-z]+` that this launch breaks"):
        compiled(tmp_path / "late.ir", original.asm["ttgir"])[(1,)](x, x, w, x, dw, 8, 1024, 1e-5)


def test_the_text_in_the_docs_runs(tmp_path):
    docs = (Path(__file__).parents[2] / "docs" / "ir.md").read_text()
    x = unwritten(32)
    compiled(tmp_path / "scale.ir", re.search(r"(?s)```text\n(minitri-ir.*?)```", docs)[1])[(1,)](x, 2.5)
    assert (x == 2.5).all()


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("bad.ir", "kernel k() {\n  nonsense\n  yield\n}", r"bad\.ir: line 2: `nonsense` is not an op"),
        ("bad.ir", "kernel k(%n: i32) {divisors=(3,)} {\nyield\n}", "each item is a power of two"),
        ("bad.ir", "kernel k() {after='lunch'} {\nyield\n}", "not a pass"),
        ("bad.ir", "minitri-ir 2\nprogress {after='layout'}\nkernel k() {\nyield\n}", "did you mean 'layouts'"),
        ("bad.ir", "minitri-ir 2\nprogress {after='layouts'}\nkernel k() {\nyield\n}", "is at the stage `laid-out`"),
        ("bad.ir", "minitri-ir 2\nprogress {stage='late'}\nkernel k() {\nyield\n}", "line 2: .*a `stage`: source"),
        ("bad.ir", "kernel k() {\nspecialize\nyield\n}", "line 2: `roles` is not as version 1 has it"),
        ("bare.ptx", ".version 8.0\n", "does not say how to launch it"),
    ],
)
def test_bad_files(name, text, words, tmp_path):
    with pytest.raises(IRError, match=words):
        compiled(tmp_path / name, text)
    with pytest.raises(IRError, match="cannot read .*missing"):
        minitri.compile(tmp_path / "missing.ir")


# Users have files like these. If one stops working, teach the parser to read it; do not write it again.
@pytest.mark.parametrize("name", ["softmax.tile.ir", "softmax.gpu.ir", "softmax.ptx"])
def test_a_softmax_saved_in_version_1_runs(name):
    x, out = normal(3, 200, dtype=np.float16), unwritten(3, 200, dtype=np.float16)
    minitri.compile(SAVED / name)[(3,)](x, out, 200, 200)
    e = np.exp(x.astype(np.float64))
    assert_near(out, e / e.sum(1, keepdims=True), 1e-3)


@pytest.mark.parametrize("name", ["matmul.tile.ir", "matmul.gpu.ir"])
def test_a_matmul_saved_in_version_1_runs(name):
    a, b, c = small_integers(64, 128), small_integers(128, 64), unwritten(64, 64, dtype=np.float16)
    minitri.compile(SAVED / name)[(1,)](a, b, c, 64, 64, 128)
    np.testing.assert_array_equal(c, a @ b)


def test_a_tensor_map_saved_with_an_offset_keeps_it():
    if not is_hopper():
        pytest.skip("needs sm_90a")
    a, b, c = small_integers(64, 128), small_integers(128, 64), np.zeros((66, 64), np.float32)
    kernel = minitri.compile(SAVED / "shifted.gpu.ir")
    for rows in (1, 2):
        c[:] = 0
        kernel[(1,)](a, b, c, rows * 64, 128)
        np.testing.assert_array_equal(c, np.pad(a @ b, ((rows, 2 - rows), (0, 0))))
